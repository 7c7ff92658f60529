"""dlt's REST source into PostgreSQL. Run by load_api.py, in an environment of its own."""

import sys

import dlt
from dlt.sources.rest_api import rest_api_source

url, target_url, directory, file_format = sys.argv[1:]
client = {"base_url": url, "paginator": {"type": "json_link", "next_url_path": "next"}}
orders = {"name": "orders", "endpoint": {"path": "orders", "data_selector": "results"}}
pipeline = dlt.pipeline(
    "api", directory, destination=dlt.destinations.postgres(target_url), dataset_name="public"
)
pipeline.run(rest_api_source({"client": client, "resources": [orders]}), loader_file_format=file_format)
