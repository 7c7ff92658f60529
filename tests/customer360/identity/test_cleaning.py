import unicodedata

import pyarrow as pa
import pytest
from email_validator import EmailNotValidError, validate_email
from hypothesis import given
from hypothesis import strategies as st

from subjob.customer360.identity.cleaning import clean_emails, clean_names


def apply_cleaner(function, *texts):
    return function(pa.array(texts, pa.string())).to_pylist()


def test_names_are_trimmed_collapsed_composed_and_upper_cased():
    decomposed = unicodedata.normalize("NFD", "Trần Thị Bích")
    raw_values = [" nguyễn  văn\tđức ", decomposed, "le\xa0minh\ncuong", "NA", " ", None]
    assert apply_cleaner(clean_names, *raw_values) == [
        "NGUYỄN VĂN ĐỨC",
        "TRẦN THỊ BÍCH",
        "LE MINH CUONG",
        "NA",
        None,
        None,
    ]


@given(st.lists(st.text("aeoư ệđ\u0323\u0302\u0301\u031b\u212b\u1100\u1161", max_size=8), max_size=20))
def test_names_agree_with_python(texts):
    expected = [unicodedata.normalize("NFC", " ".join(text.split()).upper()) or None for text in texts]
    assert apply_cleaner(clean_names, *texts) == expected


@pytest.mark.parametrize("email", ["o'neil@x.ie", "a+b@mail.x.vn", "An.Nguyen@Email.com", "an@tiếngviệt.vn"])
def test_valid_emails_are_only_trimmed(email):
    assert apply_cleaner(clean_emails, f" {email}\xa0") == [email]


def test_invalid_emails():
    raw_values = [
        "a..b@x.vn",
        "a@badmail",
        "",
        None,
        "a@x.vn, b@x.vn",
        "a@x.vn;b@x.vn",
        "a@x.vn\nb",
        "An <a@x.vn>",
    ]
    raw_values += [".a@x.vn", "a@x.vn.", "a@-x.vn", "a@x.local", "a@x.v1", f"{'a' * 300}@x.vn"]
    assert apply_cleaner(clean_emails, *raw_values) == [None] * len(raw_values)


@given(
    st.lists(st.from_regex(r"[a.'+é]{0,4}@?[ab1.-]{0,7}(\.vn|\.test|\.1|\.x)?", fullmatch=True), max_size=30)
)
def test_the_email_fast_path_agrees_with_email_validator(texts):
    def validate(text):
        try:
            validate_email(text, check_deliverability=False)
        except EmailNotValidError:
            return None
        return text

    assert apply_cleaner(clean_emails, *texts) == [validate(text) for text in texts]
