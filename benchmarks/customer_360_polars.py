"""The strong baseline: the plain script's work as an expert would write it, with Polars and COPY."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import httpx
import polars as pl
import psycopg

# Raw rows, because the server's GROUP BY is slower. Whole cents are exact, and quicker to read than decimals.
SALES = "SELECT customer_id, CAST(amount * 100 AS SIGNED) AS cents FROM transactions WHERE amount > 0"
TABLE = """CREATE TABLE IF NOT EXISTS customer_360 (
    customer_id VARCHAR(10) PRIMARY KEY, full_name VARCHAR(200), email VARCHAR(200), phone VARCHAR(20),
    ltv DECIMAL(15,2), tx_count INTEGER, refund_rate DECIMAL(5,4), loyalty_score INTEGER, tier VARCHAR(10),
    updated_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP)"""
COLUMNS = ["customer_id", "full_name", "email", "phone", "ltv", "tx_count", "refund_rate"]
COLUMNS += ["loyalty_score", "tier", "updated_at"]
UPSERT = f"""INSERT INTO customer_360 SELECT * FROM staged ON CONFLICT (customer_id)
    DO UPDATE SET {", ".join(f"{name} = EXCLUDED.{name}" for name in COLUMNS[1:])}"""
ID = pl.col("customer_id").str.strip_chars().str.to_uppercase()


def read_sales():
    sales = pl.read_database_uri(SALES, os.environ["SUBJOB_CONNECTION__POS"])
    totals = sales.lazy().group_by(ID).agg(pl.sum("cents"), tx_count=pl.len()).collect(engine="streaming")
    return totals.with_columns(ltv=pl.col("cents").cast(pl.Decimal(19, 2)) / 100).drop("cents")


def read_members():
    members = pl.read_csv(os.environ["SUBJOB_INPUT_FILE_PATH"], infer_schema=False).with_columns(ID)
    return members.filter(pl.col("customer_id").is_unique())


def fetch_refund_rates(ids):
    def fetch_batch(start):
        reply = client.post("/orders/bulk-stats", content=json.dumps(ids[start : start + 1_000].to_list()))
        return pl.read_json(reply.content, schema={"customer_id": pl.String, "refund_rate": pl.Float64})

    url = os.environ["SUBJOB_API_BASE_URL"]
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client, ThreadPoolExecutor(8) as pool:
        return pl.concat(pool.map(fetch_batch, range(0, len(ids), 1_000)), rechunk=True)


def publish(rows):
    with psycopg.connect(os.environ["SUBJOB_CONNECTION__WAREHOUSE"]) as warehouse:
        warehouse.execute(TABLE)
        warehouse.execute("CREATE TEMPORARY TABLE staged (LIKE customer_360)")
        with warehouse.cursor().copy("COPY staged FROM STDIN (FORMAT csv)") as copy:
            for part in rows.iter_slices(50_000):
                part.write_csv(lines := io.BytesIO(), include_header=False)
                copy.write(lines.getbuffer())
        warehouse.execute(UPSERT)


def main(pool):
    output = Path(os.environ["SUBJOB_OUTPUT_DIR"])
    output.mkdir(exist_ok=True)
    members, sales = pool.submit(read_members), read_sales()
    rows = members.result().join(sales, "customer_id", "left", maintain_order="left")
    rows.filter(pl.col("ltv").is_null()).write_csv(output / "rejected_no_tx.csv")

    digits = pl.col("phone").str.replace_all(r"\D", "")
    rows = rows.filter(pl.col("ltv").is_not_null()).with_columns(
        pl.col("full_name").str.strip_chars().str.replace_all(r"\s+", " ").str.to_uppercase(),
        pl.col("email").str.strip_chars(),
        phone=pl.when(digits.str.starts_with("0")).then("+84" + digits.str.slice(1)).otherwise("+" + digits),
    )
    is_valid = pl.col("email").str.contains(r"^[A-Za-z0-9+_.-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,}$")
    rows.filter(~is_valid).write_csv(output / "rejected_customers.csv")
    rows = rows.filter(is_valid)

    score = pl.col("loyalty_score")
    rows = (
        rows.join(fetch_refund_rates(rows["customer_id"]), "customer_id", "left")
        .with_columns(pl.col("refund_rate").fill_null(0))
        .with_columns(
            loyalty_score=100 + 100 * (pl.col("ltv") > 10_000_000) - 50 * (pl.col("refund_rate") > 0.2),
            updated_at=pl.lit(f"{datetime.now():%Y-%m-%d %H:%M:%S}"),
        )
        .with_columns(tier=score.cut([100, 150], labels=["BRONZE", "SILVER", "GOLD"], left_closed=True))
        .select(COLUMNS)
        .sort("customer_id")  # the primary key's index fills faster in order
    )
    publishing = pool.submit(publish, rows)
    rows.with_columns(pl.col("ltv").cast(pl.Float64)).write_json(output / "Customer_Report.json")
    publishing.result()


if __name__ == "__main__":
    with ThreadPoolExecutor(1) as background:
        main(background)
