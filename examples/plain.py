"""Prints each object's area, with only pyzmq, msgpack and pycocotools: python plain.py ENDPOINT"""

import sys

import msgpack
import zmq
from pycocotools import mask

TOPIC = b"masks/main "

socket = zmq.Context().socket(zmq.SUB)
socket.conflate = True  # Keep only the newest message, however slow this loop is.
socket.subscribe(TOPIC)
socket.connect(sys.argv[1])
while (result := msgpack.unpackb(socket.recv()[len(TOPIC) :]))["feed"] != "ended":
    for found in result["objects"]:
        print(result["frame"], found["id"], mask.decode(found["mask"]).sum(), flush=True)
