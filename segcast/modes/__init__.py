"""Prompters and engine joined into a segmenter. No threads, sockets or files."""
