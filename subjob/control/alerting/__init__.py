"""Sending alerts: their text, their delivery, and the settings to use if the context cannot be read."""
