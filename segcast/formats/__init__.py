"""Annotations in; masks, measurements and recordings out."""
