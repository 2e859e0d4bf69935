"""`segcast run`, for those who start from a clone."""

import sys

from segcast.__main__ import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
