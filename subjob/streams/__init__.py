"""Utilities for streams of batches. Importing this package loads no Arrow, so run control can use it."""
