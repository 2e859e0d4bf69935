"""Work on recordings at rest: scoring, exporting and running many."""
