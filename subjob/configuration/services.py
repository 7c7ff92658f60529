"""A named service: a web service, a directory or a file store. Its keys are `service.NAME.url` and so on."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from subjob.configuration.sections import Boolean, SettingsSection
from subjob.errors import UsageError

WEB_SCHEMES, LDAP_SCHEMES, STORE_SCHEMES = ("http", "https"), ("ldap", "ldaps"), ("sftp", "s3")
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
SECRET_KEYS = ("token", "header", "query", "password", "client_secret")

# No message here quotes a value, because a secret may have been pasted into the wrong key.


def _validate_url(text: str, schemes: tuple[str, ...]) -> str:
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in schemes and parts.port != 0 and (parts.hostname or "").encode("idna")
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\s\x00-\x1f]", text):
        prefixes = ", ".join(f"{scheme}://" for scheme in schemes[:-1])
        raise ValueError(f"it must start with {prefixes} or {schemes[-1]}:// and a host, and have no spaces")
    if "@" in parts.netloc or re.search("[?#]", text):
        raise ValueError("it must not contain a login or a query, which have separate keys")
    return text


def _validate_token(token: SecretStr | None) -> SecretStr | None:
    if not re.fullmatch(r"[!-~]*", reveal_secret(token)):
        raise ValueError("it must be the token alone, in ASCII, without the word Bearer or any space")
    return token


def _validate_header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("a header's name has only letters, digits, dashes and underscores")
    return name


def _validate_header_value(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[ -~]*", value.get_secret_value()):
        raise ValueError("a header's value is one line of ASCII text")
    return value


WebUrl = Annotated[str, AfterValidator(lambda text: _validate_url(text, WEB_SCHEMES))]
ServiceUrl = Annotated[
    str, AfterValidator(lambda text: _validate_url(text, WEB_SCHEMES + LDAP_SCHEMES + STORE_SCHEMES))
]
# Prefect would not detect the secret in `Annotated[...] | None`.
Token = Annotated[SecretStr | None, AfterValidator(_validate_token)]
HeaderName = Annotated[str, AfterValidator(_validate_header_name)]
HeaderValue = Annotated[SecretStr, AfterValidator(_validate_header_value)]


class ServiceSettings(SettingsSection):
    """The address of a service, and how to log in to it."""

    url: ServiceUrl | None = Field(None, description="Such as https://crm.example.com/v1 or ldaps://host.")
    token: Token = Field(None, description="Sent as a Bearer token.")
    header: dict[HeaderName, HeaderValue] = Field({}, description="Headers for every request, by name.")
    query: SecretStr | None = Field(None, description="Added to every request's URL, such as api_key=….")
    user: str | None = Field(None, description="For basic authentication, or a directory's bind DN.")
    password: SecretStr | None = Field(None, description="The user's password.")
    token_url: WebUrl | None = Field(None, description="Where an OAuth2 client gets its tokens.")
    client_id: str | None = Field(None, description="The OAuth2 client.")
    client_secret: SecretStr | None = Field(None, description="The OAuth2 client's secret.")
    scope: str | None = Field(None, description="The OAuth2 scopes to ask for, separated by spaces.")
    audience: str | None = Field(None, description="The OAuth2 audience, if the provider wants one.")
    timeout: float | None = Field(None, gt=0, le=86_400, description="Seconds for one call. Default: 120.")
    key_file: str | None = Field(None, description="The private key for an SFTP server.")
    host_key: str | None = Field(None, description="An SFTP server's fingerprint, such as SHA256:….")
    endpoint: WebUrl | None = Field(None, description="The address of an S3 store that is not Amazon's.")
    region: str | None = Field(None, description="An S3 bucket's region.")
    starttls: Boolean | None = Field(None, description="False for an ldap:// directory without TLS.")


class Service(ServiceSettings):
    """A service that is ready to use. `settings.service(name)` gives it."""

    name: str
    url: ServiceUrl

    @property
    def scheme(self) -> str:
        return urlsplit(self.url).scheme

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def format_key(self, field: str) -> str:
        return build_service_key(self.name, field)

    def check_scheme(self, schemes: tuple[str, ...], description: str) -> None:
        if self.scheme not in schemes:
            cause = f"The service {self.name} is not {description}."
            remedy = f"{self.format_key('url')} must start with {':// or '.join(schemes)}://."
            raise UsageError(cause, remedy, id="service.wrong_scheme", service=self.name)


# The tutorial's names for two keys of the service `logistics`. They are stored under these names.
KEY_ALIASES = {"service.logistics.url": "api_base_url", "service.logistics.token": "api_token"}


def build_service_key(name: str, field: str) -> str:
    return KEY_ALIASES.get(key := f"service.{name}.{field}", key)


def get_service_name(key: str) -> str | None:
    if key in KEY_ALIASES.values():
        return "logistics"
    return key.split(".")[1] if key.startswith("service.") else None


def reveal_secret(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""
