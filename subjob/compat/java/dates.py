"""SimpleDateFormat, in English. A `java.util.Date` is a datetime with no zone, in the job's time zone."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

from subjob.rows.step import find_current_step
from subjob.schemas.date_patterns import MONTHS

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TOKEN = re.compile(r"''|'((?:[^']|'')*)'|([A-Za-z])\2*|[^']", re.DOTALL)
_NUMBER = re.compile(r"-?\d+")
_OFFSET = re.compile(r"(?:GMT|UTC)?([+-])(\d\d?):?(\d\d)?|Z|GMT|UTC")
_PARSED_LETTERS = "yMLdDHkKhmsSaEuzZX"


class Field(NamedTuple):
    letter: str  # empty for literal text
    text: str


def local_zone() -> tzinfo | None:
    """The context's time zone stands for the JVM's. Outside a job it is the machine's."""
    return step.host.zone if (step := find_current_step()) else None


def with_zone(moment: datetime) -> datetime:
    if moment.tzinfo:
        return moment
    return moment.replace(tzinfo=zone) if (zone := local_zone()) else moment.astimezone()


def local_time(moment: datetime) -> datetime:
    return moment.astimezone(local_zone()).replace(tzinfo=None) if moment.tzinfo else moment


def now() -> datetime:
    moment = local_time(datetime.now(UTC))
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


def to_millis(moment: datetime) -> int:
    return (with_zone(moment) - _EPOCH) // timedelta(milliseconds=1)


def from_millis(millis: int) -> datetime:
    return local_time(_EPOCH + timedelta(milliseconds=millis))


def day_of_week(moment: date) -> int:
    """From 1 for Sunday."""
    return moment.isoweekday() % 7 + 1


def _saturday(moment: date) -> date:
    """Weeks are American: they end on Saturday, and the first one holds 1 January."""
    return moment + timedelta(days=7 - day_of_week(moment))


def week_of_year(moment: date) -> int:
    return (_saturday(moment).timetuple().tm_yday + 6) // 7


def week_of_month(moment: date) -> int:
    return (moment.day + day_of_week(moment.replace(day=1)) + 5) // 7


_NUMBERS: dict[str, Callable[[datetime], int]] = {
    "y": lambda moment: moment.year,
    "Y": lambda moment: _saturday(moment).year,
    "M": lambda moment: moment.month,
    "L": lambda moment: moment.month,
    "w": week_of_year,
    "W": week_of_month,
    "D": lambda moment: moment.timetuple().tm_yday,
    "d": lambda moment: moment.day,
    "F": lambda moment: (moment.day + 6) // 7,
    "u": lambda moment: moment.isoweekday(),
    "H": lambda moment: moment.hour,
    "k": lambda moment: moment.hour or 24,
    "K": lambda moment: moment.hour % 12,
    "h": lambda moment: moment.hour % 12 or 12,
    "m": lambda moment: moment.minute,
    "s": lambda moment: moment.second,
    "S": lambda moment: moment.microsecond // 1000,
}


@lru_cache(maxsize=256)
def date_fields(mask: str) -> tuple[Field, ...]:
    """The parts of a mask. It raises ValueError for a mask that Java refuses."""
    fields, position = [], 0
    while position < len(mask):
        if not (token := _TOKEN.match(mask, position)):
            raise ValueError(f"The date mask {mask} has an unclosed quote.")
        if token[2] and token[2] not in _NUMBERS and token[2] not in "GEazZX":
            raise ValueError(f"The date mask {mask} has the unknown letter {token[2]}.")
        fields.append(Field(token[2] or "", (token[1] or token[0]).replace("''", "'")))
        position = token.end()
    return tuple(fields)


def format_date(moment: date, mask: str) -> str:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return "".join(_format_field(moment, *field) for field in date_fields(mask))


def _format_field(moment: datetime, letter: str, text: str) -> str:
    width = len(text)
    if not letter:
        return text
    if letter == "E" or (letter in "ML" and width > 2):
        name = WEEKDAYS[moment.weekday()] if letter == "E" else MONTHS[moment.month - 1]
        return name if width > 3 else name[:3]
    if letter in _NUMBERS:
        number = _NUMBERS[letter](moment)
        return f"{number % 100 if letter in 'yY' and width == 2 else number:0{width}}"
    if letter in "Ga":
        return "AD" if letter == "G" else "AM" if moment.hour < 12 else "PM"
    offset = f"{with_zone(moment):%z}"[:5]
    if letter == "X":
        return "Z" if offset == "+0000" else (offset[:3], offset, f"{offset[:3]}:{offset[3:]}")[width - 1]
    return offset if letter == "Z" else f"{with_zone(moment):%Z}"


def parse_date(text: str, mask: str, lenient: bool = True) -> datetime:
    """As in Java, text after the date is ignored, and with `lenient` 32 January is 1 February."""
    fields, position = date_fields(mask), 0
    found: dict[str, int] = {}
    try:
        for index, (letter, literal) in enumerate(fields):
            if not letter:
                if not text.startswith(literal, position):
                    raise ValueError
                position += len(literal)
                continue
            start = position
            while text[position : position + 1] in (" ", "\t"):
                position += 1
            touches_next = index + 1 < len(fields) and bool(fields[index + 1].letter)
            end = start + len(literal) if touches_next else len(text)
            if end > len(text):
                raise ValueError
            found[letter], position = _parse_field(text, position, end, letter, len(literal))
        return _assemble(found, lenient)
    except ValueError, OverflowError:
        raise ValueError(f"The text is not a date in the form {mask}.") from None


def _parse_field(text: str, start: int, end: int, letter: str, width: int) -> tuple[int, int]:
    """The field's value, and the position after it."""
    if letter not in _PARSED_LETTERS:
        raise NotImplementedError(f"Dates can't be read with the mask letter {letter}.")
    if letter in "Ea" or (letter in "ML" and width > 2):
        return _parse_name(text, start, {"E": WEEKDAYS, "a": ("AM", "PM")}.get(letter, MONTHS))
    if letter in "zZX":
        if not (zone := _OFFSET.match(text, start)):
            raise ValueError
        minutes = int(zone[2] or 0) * 60 + int(zone[3] or 0)
        return -minutes if zone[1] == "-" else minutes, zone.end()
    if not (digits := _NUMBER.match(text, start, end)):
        raise ValueError
    number = int(digits[0])
    if letter == "y" and width <= 2 and len(digits[0]) == 2 and number >= 0:
        first = date.today().year - 80
        number = first + (number - first) % 100
    return number, digits.end()


def _parse_name(text: str, start: int, names: Sequence[str]) -> tuple[int, int]:
    for number, name in enumerate(names, 1):
        for form in (name, name[:3]):
            if text[start : start + len(form)].lower() == form.lower():
                return number, start + len(form)
    raise ValueError


def _assemble(found: dict[str, int], lenient: bool) -> datetime:
    year, month, day = found.get("y", 1970), found.get("M", found.get("L", 1)), found.get("d", 1)
    if "H" in found or "k" in found:
        hour = found.get("H", 0 if found.get("k") == 24 else found.get("k", 0))
    else:
        hour = found.get("K", 0 if found.get("h") == 12 else found.get("h", 0)) + 12 * (found.get("a") == 2)
    minute, second, millis = (found.get(letter, 0) for letter in "msS")
    if not lenient:
        datetime(year, month, day, hour, minute, second, millis * 1000)
        if not 1 <= found.get("h", 1) <= 12:
            raise ValueError
    letters = list(found)
    if "D" in found and ("d" not in found or letters.index("D") > letters.index("d")):
        month, day = 1, found["D"]
    moment = datetime(year + (month - 1) // 12, (month - 1) % 12 + 1, 1) + timedelta(
        days=day - 1, hours=hour, minutes=minute, seconds=second, milliseconds=millis
    )
    for letter in found.keys() & set("zZX"):
        return local_time(moment.replace(tzinfo=timezone(timedelta(minutes=found[letter]))))
    return moment
