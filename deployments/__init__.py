"""What runs the flows on a schedule: the work pool, the automations, and serving on one machine."""
