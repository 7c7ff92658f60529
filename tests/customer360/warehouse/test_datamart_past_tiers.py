from datetime import date

from subjob.customer360.warehouse.datamart import read_tiers_as_of
from subjob.customer360.warehouse.tables import CustomerTables
from subjob.databases import connect

DAY = date(2027, 1, 5)


def test_after_a_missed_night_a_new_customer_has_their_first_tier(database):
    database.run_sql(
        "CREATE TABLE c (customer_id varchar(9), tier varchar(9))",
        "INSERT INTO c VALUES ('old', 'GOLD'), ('new', 'GOLD'), ('newer', 'GOLD')",
        "CREATE TABLE c_history (customer_id varchar(9), old_tier varchar(9), changed_at timestamp)",
        "INSERT INTO c_history VALUES ('old', NULL, '2027-01-05 02:00:00'),"
        "('old', 'SILVER', '2027-01-07 02:00:00'), ('new', NULL, '2027-01-07 02:00:00'),"
        "('new', 'BRONZE', '2027-01-08 02:00:00'), ('newer', NULL, '2027-01-08 02:00:00')",
    )
    with connect(database.url, "warehouse") as db:
        tiers = {
            row["customer_id"]: row["tier"]
            for row in read_tiers_as_of(db, CustomerTables("c"), DAY).to_pylist()
        }
    assert tiers == {"old": "SILVER", "new": "BRONZE", "newer": None}
