"""Phone numbers in E.164. A number with no country code belongs to the region in `phone_region`."""

from collections.abc import Callable
from functools import partial

import phonenumbers
import pyarrow as pa
import pyarrow.compute as pc
from phonenumbers.data.region_VN import PHONE_METADATA_VN as VIETNAM

from subjob.customer360.frames import AnyColumn, apply_where, map_distinct
from subjob.customer360.identity.cleaning import SPACES, trim_text

# Vietnam's mobile numbers lost a digit in 2018: the prefix changed and the last seven digits stayed.
RETIRED_PREFIXES = {f"16{digit}": f"3{digit}" for digit in range(2, 10)} | {
    "120": "70",
    "121": "79",
    "122": "77",
    "123": "83",
    "124": "84",
    "125": "85",
    "126": "76",
    "127": "81",
    "128": "78",
    "129": "82",
    "186": "56",
    "188": "58",
    "199": "59",
}

_VIETNAM_PREFIX = r"^(?:\+84|0084|84)?0?"
_VIETNAM_MOBILE = rf"{_VIETNAM_PREFIX}(?:{VIETNAM.mobile and VIETNAM.mobile.national_number_pattern})$"
_RETIRED = rf"{_VIETNAM_PREFIX}(?:{'|'.join(RETIRED_PREFIXES)})\d{{7}}$"
_MAY_HAVE_ANNOTATIONS = r"[^0-9+ .()-]|\.0+$"


def clean_phones(raw_values: AnyColumn, region: str) -> pa.Array:
    """Return each number in E.164, or null if it is blank or invalid. `region` is an ISO 3166 code."""
    return _convert_phones(trim_text(raw_values), region, partial(_clean_other_formats, region=region))


def _convert_phones(phones: pa.Array, region: str, fallback: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert the region's mobile numbers by regular expression, and pass the others to `fallback`."""
    if region == "VN":  # all its mobile numbers have nine digits
        is_mobile = pc.match_substring_regex(phones, _VIETNAM_MOBILE)
        international = pc.binary_join_element_wise("+84", pc.utf8_slice_codeunits(phones, -9), "")
    else:
        is_mobile, international = _match_mobiles(phones, region)
    return pc.if_else(is_mobile, international, apply_where(phones, pc.invert(is_mobile), fallback))


def _match_mobiles(phones: pa.Array, region: str) -> tuple[pa.Array, pa.Array]:
    """Return which values are mobile numbers of `region` in a plain notation, and their E.164 form."""
    metadata = phonenumbers.PhoneMetadata.metadata_for_region(region)
    assert metadata

    def strip_prefix(national_prefix: str | None) -> pa.Array:
        prefixes = "|".join(filter(None, [rf"\+{metadata.country_code}", national_prefix]))
        return pc.replace_substring_regex(phones, f"^(?:{prefixes})", "", max_replacements=1)

    national, parsed_prefix = strip_prefix(metadata.national_prefix), metadata.national_prefix_for_parsing
    number_type = metadata.mobile or metadata.fixed_line  # a few regions have no mobile numbers
    assert number_type
    is_mobile = pc.match_substring_regex(national, f"^(?:{number_type.national_number_pattern})$")
    # `phonenumbers.parse` also strips carrier codes and international prefixes, so it decides those numbers.
    if parsed_prefix != metadata.national_prefix:
        is_mobile = pc.and_(is_mobile, pc.equal(national, strip_prefix(parsed_prefix)))
    for values, prefix in ((phones, metadata.international_prefix), (national, parsed_prefix)):
        if prefix:
            is_mobile = pc.and_not(is_mobile, pc.match_substring_regex(values, f"^(?:{prefix})"))
    return is_mobile, pc.binary_join_element_wise(f"+{metadata.country_code}", national, "")


def _clean_other_formats(phones: pa.Array, region: str) -> pa.Array:
    phones = apply_where(phones, pc.match_substring_regex(phones, _MAY_HAVE_ANNOTATIONS), _strip_annotations)
    phones = pc.replace_substring_regex(phones, r"[ .()-]+", "")
    is_retired = pc.match_substring_regex(phones, _RETIRED)
    if region != "VN":
        is_retired = pc.and_(is_retired, pc.starts_with(phones, "+84"))
    phones = apply_where(phones, is_retired, _replace_retired_prefix)
    parse_phone = partial(_parse_phone, region=region)
    return _convert_phones(phones, region, partial(map_distinct, function=parse_phone))


def _strip_annotations(phones: pa.Array) -> pa.Array:
    """Remove the characters that pasting and spreadsheets add, and a note such as "(Zalo)"."""
    phones = pc.replace_substring_regex(phones, rf"[{SPACES}\p{{Cf}}\p{{Pd}}\x{{2212}}'\x{{2019}}]+", "")
    phones = pc.replace_substring_regex(phones, r"\([^\d()]*\)$", "")
    return pc.replace_substring_regex(phones, r"^([1-9]\d{6,})\.0+$", r"\1")


def _replace_retired_prefix(phones: pa.Array) -> pa.Array:
    prefix_indices = pc.index_in(pc.utf8_slice_codeunits(phones, -10, -7), pa.array(RETIRED_PREFIXES))
    new_prefixes = pa.array(RETIRED_PREFIXES.values()).take(prefix_indices)
    return pc.binary_join_element_wise("+84", new_prefixes, pc.utf8_slice_codeunits(phones, -7), "")


def _parse_phone(text: str, region: str) -> str | None:
    if phonenumbers.is_alpha_number(text):
        return None  # `parse` would dial the letters, as on a keypad
    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return None
    if not phonenumbers.is_valid_number(number):
        return None
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
