"""Prints each object's area, with segcast's own client: python subscriber.py [ENDPOINT]"""

import sys

import segcast

for result in segcast.Subscriber(*sys.argv[1:]):
    for found in result.objects:
        print(result.frame, found.id, (result.labels == found.id).sum(), flush=True)
