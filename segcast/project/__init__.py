"""What the user drew, by frame of the source and by object."""
