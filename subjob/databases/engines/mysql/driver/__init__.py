"""Code specific to PyMySQL: options, connections, the wire protocol and errors."""
