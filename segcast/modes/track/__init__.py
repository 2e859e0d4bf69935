"""SAM's lane for marked objects."""
