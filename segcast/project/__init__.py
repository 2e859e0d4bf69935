"""What a user has drawn and tracked on one source. Nothing here has threads, sockets or files."""
