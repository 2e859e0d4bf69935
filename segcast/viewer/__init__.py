"""The browser page and its server. It is a subscriber like any other."""
