"""The subjobs: Prefect tasks that do the I/O and call the library."""
