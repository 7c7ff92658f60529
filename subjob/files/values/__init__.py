"""Reading and writing the numbers and dates in the cells of a file."""
