"""Reading a Source or a database as Python rows."""
