"""Cleaning names and emails."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from email_validator import SPECIAL_USE_DOMAIN_NAMES, EmailNotValidError, validate_email

from subjob.customer360.frames import NULL_TEXT, AnyColumn, apply_where, map_distinct, to_array

# Unicode's spaces, and the zero-width characters in text that is pasted from a web page.
SPACES = (
    " \t\n\v\f\r\x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000\u200b\ufeff"
)

_WORD = r"[A-Za-z0-9_%+'-]+"
_LABEL = r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
_PLAIN_EMAIL = rf"^{_WORD}(\.{_WORD})*@({_LABEL}\.)+[A-Za-z]{{2,}}$"
_RESERVED_DOMAIN = rf"(?i)[@.]({'|'.join(SPECIAL_USE_DOMAIN_NAMES)})$"
_PLAIN_EMAIL_LENGTH = 64  # in an address of this length, no part can be too long

# Anything but the Latin and Vietnamese letters that are always in NFC.
_MAYBE_NOT_NFC = r"[^\x{0}-\x{2ff}\x{1e00}-\x{1eff}]"


def trim_text(texts: AnyColumn) -> pa.Array:
    """Remove the spaces at both ends. The result is null where nothing is left."""
    trimmed = pc.utf8_trim(to_array(texts), SPACES)
    return pc.if_else(pc.equal(trimmed, ""), NULL_TEXT, trimmed)


def clean_names(raw_values: AnyColumn) -> pa.Array:
    """Trim the names, collapse their spaces, and convert them to upper case and NFC."""
    names = trim_text(raw_values)
    has_other_spaces = pc.match_substring_regex(names, f"  |[{SPACES[1:]}]")
    collapse_spaces = partial(pc.replace_substring_regex, pattern=f"[{SPACES}]+", replacement=" ")
    names = pc.utf8_upper(apply_where(names, has_other_spaces, collapse_spaces))
    may_not_be_nfc = pc.match_substring_regex(names, _MAYBE_NOT_NFC)
    return apply_where(names, may_not_be_nfc, partial(pc.utf8_normalize, form="NFC"))


def clean_emails(raw_values: AnyColumn) -> pa.Array:
    """Trim the emails. A cell that is not exactly one valid address becomes null."""
    emails = trim_text(raw_values)
    is_short = pc.less_equal(pc.binary_length(emails), _PLAIN_EMAIL_LENGTH)
    is_plain = pc.and_(pc.match_substring_regex(emails, _PLAIN_EMAIL), is_short)
    is_plain = pc.and_not(is_plain, pc.match_substring_regex(emails, _RESERVED_DOMAIN))
    return apply_where(emails, pc.invert(is_plain), _validate_unusual_emails)


def _validate_unusual_emails(emails: pa.Array) -> pa.Array:
    may_be_valid = pc.match_substring_regex(emails, r"^[^@ ]+@[^@ ]*[^A-Za-z0-9@ -][^@ ]*$")
    return map_distinct(pc.if_else(may_be_valid, emails, NULL_TEXT), _validate_email)


def _validate_email(text: str) -> str | None:
    try:
        validate_email(text, check_deliverability=False)
    except EmailNotValidError:
        return None
    return text
