"""References to a context's secrets in a request's body, such as ${var.api_key}.

The body is a flow parameter, which Prefect stores in clear. So a reference is replaced only when it is sent.
"""

import json
import re
from collections.abc import Mapping
from html import escape
from urllib.parse import quote

from subjob.configuration.keys import list_keys
from subjob.configuration.masking import MASK, mask_settings, register_secret
from subjob.configuration.services import get_service_name
from subjob.configuration.settings import Settings, require_key
from subjob.errors import UsageError

_REFERENCE = re.compile(r"\$\{((?:var|service)\.[\w.-]+)\}", re.IGNORECASE)


def resolve_body_secrets(body: object, service_name: str, settings: Settings) -> dict[str, str]:
    """Return the value of each context key that the body refers to."""
    secrets = {}
    for key in map(str.lower, _REFERENCE.findall(str(body))):
        if get_service_name(key) not in (None, service_name):
            cause = f"body refers to {key}, but the request goes to the service {service_name}."
            remedy = f"Use a key of service.{service_name}, or a secret variable."
            raise UsageError(cause, remedy, id="api.foreign_secret", parameter=key, service=service_name)
        settings.check(key)
        secrets[key] = require_key(list_keys(settings).get(key) or None, key)
        # Another value could select other records, which the cursor of an incremental load would not notice.
        if mask_settings(settings)[key] != MASK:
            cause = f"body refers to {key}, which is not a secret."
            remedy = "Write its value in body, or give the variable the type secret."
            raise UsageError(cause, remedy, id="api.reference_not_secret", parameter=key)
    return secrets


def insert_secrets(body: bytes, content_type: str, secrets: Mapping[str, str]) -> bytes:
    """Replace each reference by its secret, escaped for XML, a form or JSON."""

    def escape_secret(reference: re.Match[str]) -> str:
        if (secret := secrets.get(reference[1].lower())) is None:
            return reference[0]
        if "xml" in content_type:
            escaped = escape(secret)
        else:
            escaped = quote(secret, safe="") if "form" in content_type else json.dumps(secret)[1:-1]
        register_secret(escaped)  # an error reply may echo the body
        return escaped

    return _REFERENCE.sub(escape_secret, body.decode()).encode()
