"""Customer 360 and the daily load."""
