"""Finds the objects of a library of annotated pictures in a picture that nobody has marked."""
