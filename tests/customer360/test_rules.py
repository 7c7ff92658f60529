import pytest

from subjob.configuration.keys import apply_keys
from subjob.configuration.settings import Settings
from subjob.errors import UsageError
from tests.support.errors import raises_error


def apply_rule_keys(keys):
    return apply_keys(Settings(), {f"rules.{key}": value for key, value in keys.items()})


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"platinum_from": "200"}, ["PLATINUM", "GOLD", "SILVER", "BRONZE"]),
        ({"gold_from": "none", "vip_from": "150"}, ["VIP", "SILVER", "BRONZE"]),
        ({"bronze_from": "40", "iron_from": "0", "silver_from": "none"}, ["GOLD", "BRONZE", "IRON"]),
    ],
)
def test_keys_for_tiers(keys, expected):
    assert apply_rule_keys(keys).rules.tiers == expected


@pytest.mark.parametrize(
    ("keys", "error_id", "detail"),
    [
        ({"vip_from": "150"}, "context.invalid_value", "GOLD and VIP"),
        ({"vip_from": "many"}, "context.invalid_value", "rules.vip_from"),
        ({"gold_from": "1,5"}, "context.invalid_value", "rules.gold_from"),
        ({"none_from": "7"}, "context.invalid_value", "NONE"),
        ({"diamond_plus_from": "7"}, "context.invalid_value", "1 to 10"),
        ({"gold_form": "7"}, "context.unknown_key", "rules.gold_from"),
    ],
)
def test_invalid_keys_for_tiers(keys, error_id, detail):
    with raises_error(UsageError, error_id) as raised:
        apply_rule_keys(keys)
    assert detail in str(raised.value)
