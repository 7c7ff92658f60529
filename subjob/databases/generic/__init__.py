"""A `Database` on any SQLAlchemy dialect. Each written value is read back and verified."""
