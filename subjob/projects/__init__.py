"""A project: a directory with prefect.yaml, contexts/ and jobs/."""
