"""Writing rows as versions, for `if_exists=history`."""
