"""The text of the files in a new project."""

README = """\
# {name}

Batch jobs that run on Subjob.

```sh
subjob run {job} --context {context}
pytest
subjob serve    # the UI, and the schedules in prefect.yaml
```

| Path | Holds |
|---|---|
| `jobs/` | The jobs. `subjob run` lists them. Their modules import each other as `jobs.NAME` |
| `contexts/` | One file for each environment, with its connections and variables |
| `prefect.yaml` | The deployments, with their parameters and schedules |
| `tests/` | The tests. They need no server |

Keep passwords out of git: write `${{NAME}}` in a context, and set `NAME` in the environment.
"""

PROJECT_FILE = """\
# `subjob serve` and `prefect deploy --all` both read this file.
# To schedule a deployment, add:  schedules: [{{cron: "0 2 * * *", timezone: Europe/Paris}}]
{name}
definitions:
  usual: &usual
    work_pool: {{name: subjob}}
    concurrency_limit: 1  # a run waits for the one before it
    tags: [subjob]
    parameters: &parameters
      {context}

deployments:
"""

CONTEXT_HEADER = """\
# ${NAME} comes from the environment. A relative path starts at this file's directory.
"""

PYTEST_INI = """\
[pytest]
pythonpath = .
"""

GITIGNORE = """\
__pycache__/
.env
.pytest_cache/
.venv/
/output/
/*.db
/*.db-*
"""

_CONTEXT = """\
connection:
  warehouse: sqlite:///../warehouse.db
  # shop: mysql://etl:${SHOP_PASSWORD}@db.example.com/shop
output_dir: ../output

var:
  orders_file: {type: path, value: ../data/orders.csv}
  tax_rate: {type: decimal, value: 0.10}
"""

_SCHEMAS = '''\
"""The schemas that the jobs share."""

ORDER = "id integer key, product text not null, quantity integer not null, price decimal(10,2) not null"
SALE = "id integer key, product text, total decimal(12,2)"
'''

_JOB = '''\
from jobs.schemas import ORDER, SALE
from subjob import current_context, job, rows, step


@step
def price_orders() -> None:
    variables = current_context().variables
    with rows.to_table("warehouse", "sales", SALE, if_exists="upsert") as sales:
        for order in rows.from_file(variables["orders_file"], ORDER):
            if order.quantity > 0:
                total = order.quantity * order.price * (1 + variables["tax_rate"])
                sales.write(id=order.id, product=order.product, total=rows.round_half_up(total, 2))
            else:
                rows.reject(order, "the quantity must be above 0")


@job
def load_orders(dry_run: bool = False) -> None:
    """Load the orders file into the table sales, with tax.

    Args:
        dry_run: Show what would change, and change nothing.
    """
    price_orders()
'''

_TEST = """\
from decimal import Decimal

from jobs.load_orders import load_orders


def test_tax_is_added_and_an_empty_order_is_rejected(sandbox):
    orders = sandbox.add_file("orders.csv", "id,product,quantity,price\\n1,Tea,2,4.50\\n2,Cake,0,3.00\\n")
    sandbox.load_context("contexts/dev.yaml")  # its connections become empty databases
    sandbox.set_variables(orders_file=orders, tax_rate="0.20")

    result = sandbox.run(load_orders)

    assert sandbox.table("warehouse", "sales") == [{"id": 1, "product": "Tea", "total": Decimal("10.80")}]
    assert (result.code, result.counts["rejected"]) == (1, 1)
"""

EXAMPLE = {
    "contexts/dev.yaml": CONTEXT_HEADER + _CONTEXT,
    "data/orders.csv": "id,product,quantity,price\n1,Tea,2,4.50\n2,Coffee,1,5.25\n3,Cake,4,3.00\n",
    "jobs/load_orders.py": _JOB,
    "jobs/schemas.py": _SCHEMAS,
    "tests/test_load_orders.py": _TEST,
}
