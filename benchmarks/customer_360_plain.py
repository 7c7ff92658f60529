"""The baseline: the tutorial's recipe as a team would script it, with no Prefect, cache or checks."""

import os
from datetime import datetime
from pathlib import Path

import httpx
import pandas as pd
import sqlalchemy as sa

SALES = """SELECT customer_id, SUM(amount) AS ltv, COUNT(*) AS tx_count
    FROM transactions WHERE amount > 0 GROUP BY customer_id"""
TABLE = """CREATE TABLE IF NOT EXISTS customer_360 (
    customer_id VARCHAR(10) PRIMARY KEY, full_name VARCHAR(200), email VARCHAR(200), phone VARCHAR(20),
    ltv DECIMAL(15,2), tx_count INTEGER, refund_rate DECIMAL(5,4), loyalty_score INTEGER, tier VARCHAR(10),
    updated_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP)"""
COLUMNS = ["customer_id", "full_name", "email", "phone", "ltv", "tx_count", "refund_rate"]
COLUMNS += ["loyalty_score", "tier", "updated_at"]
UPSERT = f"""INSERT INTO customer_360 VALUES ({", ".join(["%s"] * len(COLUMNS))})
    ON CONFLICT (customer_id)
    DO UPDATE SET {", ".join(f"{name} = EXCLUDED.{name}" for name in COLUMNS[1:])}"""


def create_engine(name, driver):
    return sa.create_engine(sa.make_url(os.environ[f"SUBJOB_CONNECTION__{name}"]).set(drivername=driver))


def fetch_refund_rates(ids):
    rates = {}
    with httpx.Client(base_url=os.environ["SUBJOB_API_BASE_URL"], trust_env=False) as client:
        for start in range(0, len(ids), 1_000):
            reply = client.post("/orders/bulk-stats", json=ids[start : start + 1_000])
            rates.update((record["customer_id"], record["refund_rate"]) for record in reply.json())
    return rates


def main():
    output = Path(os.environ["SUBJOB_OUTPUT_DIR"])
    output.mkdir(exist_ok=True)
    sales = pd.read_sql(SALES, create_engine("POS", "mysql+pymysql"))
    members = pd.read_csv(os.environ["SUBJOB_INPUT_FILE_PATH"], dtype=str)
    for frame in (sales, members):
        frame["customer_id"] = frame["customer_id"].str.strip().str.upper()
    rows = members.drop_duplicates("customer_id", keep=False).merge(sales, "left", "customer_id")
    rows[rows["ltv"].isna()].to_csv(output / "rejected_no_tx.csv", index=False)
    rows = rows[rows["ltv"].notna()].astype({"tx_count": int})

    rows["full_name"] = rows["full_name"].str.strip().str.replace(r"\s+", " ", regex=True).str.upper()
    rows["email"] = rows["email"].str.strip()
    digits = rows["phone"].str.replace(r"\D", "", regex=True)
    rows["phone"] = ("+84" + digits.str[1:]).where(digits.str.startswith("0"), "+" + digits)
    is_valid = rows["email"].str.fullmatch(r"[A-Za-z0-9+_.-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,}")
    rows[~is_valid].to_csv(output / "rejected_customers.csv", index=False)
    rows = rows[is_valid]

    rows["refund_rate"] = rows["customer_id"].map(fetch_refund_rates(rows["customer_id"].tolist())).fillna(0)
    rows["loyalty_score"] = 100 + 100 * (rows["ltv"] > 10_000_000) - 50 * (rows["refund_rate"] > 0.2)
    tiers = pd.cut(
        rows["loyalty_score"], [0, 100, 150, 999], right=False, labels=["BRONZE", "SILVER", "GOLD"]
    )
    rows = rows.assign(tier=tiers.astype(str), updated_at=f"{datetime.now():%Y-%m-%d %H:%M:%S}")[COLUMNS]

    warehouse = create_engine("WAREHOUSE", "postgresql+psycopg").raw_connection()
    cursor = warehouse.cursor()
    cursor.execute(TABLE)
    values = list(rows.itertuples(index=False, name=None))
    for start in range(0, len(values), 500):
        cursor.executemany(UPSERT, values[start : start + 500])
        warehouse.commit()
    rows.to_json(output / "Customer_Report.json", orient="records", force_ascii=False)


if __name__ == "__main__":
    main()
