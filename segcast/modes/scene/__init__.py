"""SAM's lane for the classes of labelled pictures."""
