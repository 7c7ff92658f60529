from functools import partial
from random import Random

import phonenumbers
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjob.customer360.identity.phones import clean_phones

clean_vietnamese_phones = partial(clean_phones, region="VN")


def apply_cleaner(function, *texts):
    return function(pa.array(texts, pa.string())).to_pylist()


def test_one_mobile_number_however_it_is_typed():
    typed = ["0912345678", "0912 345 678", "912345678", "84912345678", "0084912345678", "+84 (0)912 345 678"]
    typed += ["091.234.5678", "(+84) 912-345-678", "'0912345678", "tel: 0912345678", "０９１２３４５６７８"]
    assert apply_cleaner(clean_vietnamese_phones, *typed) == ["+84912345678"] * len(typed)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("0168 123 4567", "+84381234567"),
        ("+841201234567", "+84701234567"),
        ("1271234567", "+84811234567"),
        ("01991234567", "+84591234567"),
        ("849123456", "+84849123456"),
        ("028 3823 4567", "+842838234567"),
        ("+33 6 12 34 56 78", "+33612345678"),
        ("0033612345678", "+33612345678"),
        ("912345678.0", "+84912345678"),
        ("091234567.0", "+84912345670"),
        ("0912345678 (Zalo)", "+84912345678"),
        ("0912345678 (0987654321)", None),
        ("0162\u2013345\u20136789", "+84323456789"),
        ("'01623456789", "+84323456789"),
        ("\u202a0162\xa0345 6789\u202c", "+84323456789"),
        ("12345", None),
        ("n/a", None),
        ("8.49123E+10", None),
        ("0912345678 / 0987654321", None),
        ("091234567x", None),
        ("0912345abc", None),
        ("", None),
    ],
)
def test_other_phones(typed, expected):
    assert apply_cleaner(clean_vietnamese_phones, typed) == [expected]


@given(st.lists(st.from_regex(r"(0|\+84|84|0084|\+840|)[2-9][0-9]{7,9}", fullmatch=True), max_size=30))
def test_the_phone_fast_path_agrees_with_phonenumbers(texts):
    def parse_phone(text):
        number = phonenumbers.parse(text, "VN")
        return (
            f"+{number.country_code}{number.national_number}"
            if phonenumbers.is_valid_number(number)
            else None
        )

    assert apply_cleaner(clean_vietnamese_phones, *texts) == [parse_phone(text) for text in texts]


@pytest.mark.parametrize(
    ("region", "typed", "expected"),
    [
        ("FR", "07 81 23 45 67", "+33781234567"),
        ("FR", "01.62.34.56.78", "+33162345678"),
        ("FR", "+33 (0)6 12 34 56 78", "+33612345678"),
        ("FR", "612345678.0", "+33612345678"),
        ("FR", "+84 168 123 4567", "+84381234567"),
        ("FR", "0168 123 4567", None),
        ("DK", "34412345.0", "+4534412345"),
        ("DE", "0162 3456789", "+491623456789"),
        ("US", "(201) 555-0123", "+12015550123"),
        ("IT", "02 1234 5678", "+390212345678"),
    ],
)
def test_phones_of_other_regions(region, typed, expected):
    assert apply_cleaner(partial(clean_phones, region=region), typed) == [expected]


def test_every_region_agrees_with_phonenumbers():
    def parse_phone(text, region):
        try:
            number = phonenumbers.parse(text, region)
        except phonenumbers.NumberParseException:
            return None
        is_valid = phonenumbers.is_valid_number(number)
        return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164) if is_valid else None

    random = Random(7)
    for region in sorted(phonenumbers.SUPPORTED_REGIONS - {"VN"}):
        metadata = phonenumbers.PhoneMetadata.metadata_for_region(region)
        example = (metadata.mobile or metadata.fixed_line).example_number
        texts = [
            prefix + example[:length] + "".join(random.choices("0123456789", k=len(example) - length + extra))
            for prefix in ("", metadata.national_prefix or "0", f"+{metadata.country_code}")
            for length in range(5)
            for extra in (-1, 0, 0, 1)
        ]
        expected = [parse_phone(text, region) for text in texts]
        assert apply_cleaner(partial(clean_phones, region=region), *texts) == expected, region
