"""Secrets inside values that a block shows in clear, such as a token in a URL.

The block holds `${NAME}` in place of each, and the context's field `secret_substitutions` holds its value.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from secrets import token_hex

import sqlalchemy as sa
from prefect.blocks.core import Block

from subjob.configuration.keys import format_key_value

SUBSTITUTIONS_FIELD = "secret_substitutions"
_NAME_PREFIX = "secret_"
_PLACEHOLDER = re.compile(r"\$\{([\w-]+)\}")


class Substitutions:
    def __init__(self, saved: object, secrets: Mapping[str, list[str]] | None = None) -> None:
        """`saved` is the stored field. `secrets` lists the secrets in each key, for saving."""
        items = saved.items() if isinstance(saved, Mapping) else ()
        self.values = {name: format_key_value(value) for name, value in items}
        self.secrets = dict(secrets or {})

    def expand(self, key: str, text: str) -> str:
        """Return the key's value with its placeholders replaced, and add their values to `secrets`."""
        for name in _PLACEHOLDER.findall(text):
            if name in self.values:
                self.secrets.setdefault(key, []).append(self.values[name])
        return _PLACEHOLDER.sub(lambda match: self.values.get(match[1], match[0]), text)

    def find_undefined_name(self, text: str) -> str | None:
        """Return the name of the first generated placeholder in `text` that has no value."""
        names = (name for name in _PLACEHOLDER.findall(text) if name.startswith(_NAME_PREFIX))
        return next((name for name in names if name not in self.values), None)

    def expand_url(self, key: str, url: sa.URL) -> sa.URL:
        return _map_unmasked_parts(url, partial(self.expand, key))

    def hide_in_url(self, key: str, url: sa.URL) -> sa.URL:
        """The password has a secret field of its own, and may equal the name of the user or the database."""
        return _map_unmasked_parts(url, partial(self._hide, key, exclude=url.password))

    def hide_in_block[B: Block](self, block: B, prefix: str = "") -> B:
        """Return a copy with placeholders in its text fields. A field's key is `prefix` and its name."""
        fields: dict[str, object] = {}
        for field, value in block:
            if isinstance(value, str):
                fields[field] = self._hide(prefix + field, value)
            elif field == "defaults":
                fields[field] = {name: self._hide(f"defaults.{name}", text) for name, text in value.items()}
        return block.model_copy(update=fields)

    def _hide(self, key: str, text: str, exclude: str | None = None) -> str:
        secrets = sorted(set(self.secrets.get(key, ())) - {exclude or ""}, key=len, reverse=True)
        pattern = "|".join(map(re.escape, secrets))
        return re.sub(pattern, lambda match: f"${{{self._assign_name(match[0])}}}", text) if secrets else text

    def _assign_name(self, secret: str) -> str:
        """A saved secret keeps its name, because a block that is not saved again may refer to it."""
        saved_names = (name for name, value in self.values.items() if value == secret)
        # A random name is unique among contexts, so a shared block never gets another context's secret.
        name = next(saved_names, _NAME_PREFIX + token_hex(4))
        self.values[name] = secret
        return name


def _map_unmasked_parts(url: sa.URL, function: Callable[[str], str]) -> sa.URL:
    query = {name: function(value) if isinstance(value, str) else value for name, value in url.query.items()}
    username, database = (part and function(part) for part in (url.username, url.database))
    return url.set(username=username, database=database, query=query)
