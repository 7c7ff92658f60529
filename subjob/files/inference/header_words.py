"""Words that often name a column and are rarely a value. They decide only where the values can't."""

import re

_WORDS = """
    account action address age amount answer area article author balance birth brand branch capital category
    city class client code color colour column comment company contact content cost count country county
    currency customer date day department desc description detail district email employee end event field file
    first firstname from full gender group id index info item job key kind label lang language last lastname
    level link location login mail manager member message model month name note num number order origin
    owner path person phone place position postcode price product province qty quantity question rank reason
    ref reference region remark result role score sex shop site size sku source start state status store
    street subject summary supplier surname tag target team term text time title to town type unit url user
    username value variable vendor version word year zip
    adresse catégorie libellé montant nom numéro pays prénom prix produit rue société statut ville
    artikel beschreibung bezeichnung datum firma kunde land nachname nummer ort stadt straße vorname
    apellido ciudad cliente descripción dirección estado fecha nombre país producto tipo
    cidade città cognome endereço indirizzo nome naam plaats
    chỉ họ khách loại mã ngày phẩm số tên tỉnh
"""
_HEADER_WORDS = frozenset(_WORDS.split())
IDENTIFIER_WORD = "id|uid|code|key|no|nr|num|number|ref|sku|isbn"
_IDENTIFIER_NAME = re.compile(rf"(?:.* )?(?:{IDENTIFIER_WORD})|(?:id|code|mã|stt|numéro)(?: .*)?")
_POSTAL_CODE_NAME = re.compile(r"(?:.* )?(?:zip|postal|post|plz) ?(?:code)?")
_PHONE_NAME = re.compile(r"(?:.* )?(?:(?:tele|cell)?phone|tel|mobile|cell|fax)(?: (?:number|no|nr))?")
_OTHER_KEY_NAME = re.compile(  # unlike `mobile` or `post`, these never name a quantity
    r"(?:.* )?(?:zip|postcode|phone)|fy|năm|tháng|année|jahr"
    r"|(?:(?:fiscal|financial|calendar|tax|school) )?(?:year|quarter|month|week|period)"
)
_AMOUNT_NAME = re.compile(
    r"(?:.* )?(?:amount|total|subtotal|sum|cost|fee|charge|freight|shipping|sales|revenue|budget|tax"
    r"|quantity|qty|montant|betrag|tiền)s?(?: (?:usd|eur|gbp|vnd))?"
)
_RATE_WORDS = {"per", "unit", "each"}  # a unit cost applies to each row


def is_identifier_name(name: str) -> bool:
    return _matches_name(_IDENTIFIER_NAME, name)


def is_postal_code_name(name: str) -> bool:
    return _matches_name(_POSTAL_CODE_NAME, name)


def is_phone_name(name: str) -> bool:
    return _matches_name(_PHONE_NAME, name)


def is_key_name(name: str) -> bool:
    """Whether the numbers under this name are never added up, as with `Order No.` or `year`."""
    return is_identifier_name(name) or _matches_name(_OTHER_KEY_NAME, name)


def is_amount_name(name: str) -> bool:
    """Whether the numbers under this name are added up, as with `Shipping fee`."""
    return _matches_name(_AMOUNT_NAME, name) and _RATE_WORDS.isdisjoint(_split_words(name))


def has_header_word(cell: str) -> bool:
    """Whether any word of the cell is in the vocabulary, as in `customerName` or `Cities`."""
    return any(map(_is_header_word, _split_words(cell)))


def is_header_phrase(cell: str) -> bool:
    """Whether the cell has only words of the vocabulary, as `First name` does."""
    words = _split_words(cell)
    return bool(words) and all(map(_is_header_word, words)) and not re.search(r"[\d#:]", cell)


def _matches_name(regex: re.Pattern[str], name: str) -> bool:
    return bool(regex.fullmatch(" ".join(_split_words(name))))


def _split_words(cell: str) -> list[str]:
    """Return the lowercase words, without digits: `HTTPStatusCode2` has http, status and code."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", cell[:200])
    return re.findall(r"[^\W\d_]+", spaced.lower())


def _is_header_word(word: str) -> bool:
    return not _HEADER_WORDS.isdisjoint((word, word.removesuffix("s"), re.sub("ies$", "y", word)))
