"""The job that benchmarks/rows.py measures, and the same work as a hand-written script."""

import csv
import sys
import time
from datetime import date
from decimal import Decimal

ORDER = "id bigint, product_id integer, quantity integer, day date, note"
PRODUCT = "id integer, name, price decimal(8,2)"
PRICED = "id bigint, day date, name, total decimal(12,2)"


def run_script(directory, target):
    """It checks nothing but what `int`, `Decimal` and `date` check."""
    with open(f"{directory}/products.csv", newline="") as file:  # noqa: PTH123
        lines = csv.reader(file)
        next(lines)
        products = {int(id): (name, Decimal(price)) for id, name, price in lines}

    def run(write):
        with open(f"{directory}/orders.csv", newline="") as file:  # noqa: PTH123
            lines = csv.reader(file)
            next(lines)
            for id, product_id, quantity, day, _ in lines:
                quantity = int(quantity)
                if quantity > 1 and (product := products.get(int(product_id))):
                    write((int(id), date.fromisoformat(day), product[0].upper(), product[1] * quantity))

    if target.endswith(".csv"):
        with open(target, "w", newline="") as file:  # noqa: PTH123
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["id", "day", "name", "total"])
            run(writer.writerow)
    else:
        import psycopg

        with psycopg.connect(target) as db, db.cursor().copy("COPY priced FROM STDIN") as copy:
            run(copy.write_row)


def run_subjob(directory, target):
    """Returns the seconds that the step took, with its commit."""
    from subjob import job, rows, step

    @step
    def price():
        products = rows.from_file(f"{directory}/products.csv", PRODUCT).lookup("id")
        if target.endswith(".csv"):
            output = rows.to_file(target, PRICED)
        else:
            output = rows.to_table("pg", "priced", PRICED, if_exists="append")
        with output as priced:
            for order in rows.from_file(f"{directory}/orders.csv", ORDER):
                if order.quantity > 1 and (product := products.get(order.product_id)):
                    total = product.price * order.quantity
                    priced.write(id=order.id, day=order.day, name=product.name.upper(), total=total)

    @step
    def sort():
        rows.from_file(f"{directory}/orders.csv", ORDER).sort("product_id", "day").to_file(
            f"{directory}/sorted.csv"
        )

    @job
    def benchmark():
        return time_call(sort if target == "sort" else price)

    return benchmark()


def time_call(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    method, *arguments = sys.argv[1:]
    print(time_call(run_script, *arguments) if method == "script" else run_subjob(*arguments))
