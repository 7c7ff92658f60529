"""What operators see of a run: its log, journal, summary and final state."""
