"""Recording what each call of a step or a job reads and does."""
