from subjob.customer360.model import Policy
from subjob.customer360.planning.guards import check_phones, check_rejects
from subjob.errors import InputError
from tests.support.customer_rules import NOW, build_member, build_plan
from tests.support.errors import raises_error

IDS = [f"F{number:02}" for number in range(12)]


def test_placeholders_and_a_minority_of_invalid_phones_pass():
    phones = ["n/a", "-", "0000000000"] * 4 + ["123"] * 6 + ["0912345678"] * 6
    members = [build_member(f"C{index}", phone=phone) for index, phone in enumerate(phones)]
    spent = {row["customer_id"]: 1 for row in members}
    check_phones(build_plan(members, spent), Policy(NOW))
    with raises_error(InputError, "phones.mostly_invalid", count=6) as raised:
        check_phones(build_plan(members[:-1], spent), Policy(NOW))
    assert "6 of 11" in raised.value.cause


def test_buyers_who_are_not_members_count_only_on_the_first_run():
    plan = build_plan([f"0{id_}" for id_ in IDS], dict.fromkeys(IDS, 1))
    with raises_error(InputError, "customers.mostly_rejected", count=12) as raised:
        check_rejects(plan, Policy(NOW))
    assert "12 not_a_member" in raised.value.cause
    check_rejects(build_plan(IDS[:2], dict.fromkeys(IDS, 1)), Policy(NOW, last_run_id="earlier"))
