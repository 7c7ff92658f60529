"""dlt's fastest way from MariaDB to PostgreSQL. Run by copy_tables.py, in an environment of its own."""

import sys

import dlt
import psycopg2
from dlt.sources.sql_database import sql_table

source_url, target_url, directory = sys.argv[1:]
table = sql_table(
    source_url.replace("mysql://", "mysql+pymysql://"),
    table="orders",
    backend="connectorx",
    backend_kwargs={"conn": source_url, "return_type": "arrow_stream"},
    chunk_size=100_000,
)
pipeline = dlt.pipeline(
    "copy", directory, destination=dlt.destinations.postgres(target_url), dataset_name="public"
)
pipeline.run(table, loader_file_format="parquet")
with psycopg2.connect(target_url) as connection, connection.cursor() as cursor:
    cursor.execute("ALTER TABLE orders ADD PRIMARY KEY (id)")
