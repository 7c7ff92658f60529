"""Finding, reading and writing files as Hop does."""
