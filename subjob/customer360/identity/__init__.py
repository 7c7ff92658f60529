"""A customer's identifiers: ids, names, emails and phones. No I/O."""
