"""The structure of the tables that are written: their columns, their types and their keys."""
