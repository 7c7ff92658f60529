"""Contexts, and the credentials and settings that they refer to, as Prefect blocks."""
