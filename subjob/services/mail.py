"""Sending a mail through the context's server."""

import mimetypes
import smtplib
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid
from itertools import chain
from pathlib import Path
from smtplib import SMTPNotSupportedError, SMTPResponseException

from subjob.configuration.masking import mask
from subjob.configuration.services import reveal_secret
from subjob.configuration.settings import MailSettings
from subjob.configuration.tls import create_tls_context
from subjob.errors import InputError, ServiceError, TransientError, UsageError

MAX_ATTACHMENT_BYTES = 50 * 2**20
TIMEOUT_SECONDS = 20
RETRY_DELAYS = (1, 3)
_DEFAULT_PORTS = {"starttls": 587, "ssl": 465, "none": 25}
_BINARY_TYPE = "application/octet-stream"
_TRANSIENT_CODES = range(400, 500)  # SMTP's codes for a temporary failure


class RecipientsError(ServiceError):
    """Some recipients did not get the mail. Sending it to all again would give the others a second copy."""

    deferred: Sequence[str] = ()  # those for whom the server said to try later
    is_partly_delivered = False


def send_message(
    settings: MailSettings,
    to: Sequence[str],
    subject: str,
    body: str,
    files: Sequence[Path] = (),
    *,
    cc: Sequence[str] = (),
    bcc: Sequence[str] = (),
    html: str | None = None,
) -> None:
    """Send the mail. If the server says to try later, try twice more for those who don't have it yet."""
    pending = recipients = _parse_addresses([*to, *cc, *bcc] if to else [])
    message = _build_message(settings, to, cc, subject)
    if body or not html:
        message.set_content(mask(body))
    if html:
        add_content = message.add_alternative if body else message.set_content
        add_content(mask(html), subtype="html")
    _attach_files(message, files)
    refused: dict[str, int] = {}
    for delay in (*RETRY_DELAYS, None):
        try:
            codes = _deliver_message(settings, message, pending)
        except ServiceError as error:
            if error.id == "mail.deferred" and delay is not None:
                codes = dict.fromkeys(pending, _TRANSIENT_CODES[0])
            elif len(pending) == len(recipients):
                raise
            else:
                break
        else:
            refused = {address: code for address, code in refused.items() if address not in pending} | codes
        pending = [address for address, code in codes.items() if code in _TRANSIENT_CODES]
        if not pending or delay is None:
            break
        time.sleep(delay)
    if refused:
        raise _build_recipients_error(settings, refused, len(recipients))


def check_login(settings: MailSettings) -> None:
    """Connect and log in, but send nothing."""
    with _open_session(settings):
        pass


def _deliver_message(settings: MailSettings, message: EmailMessage, recipients: list[str]) -> dict[str, int]:
    """Send the message, and return the server's code for each recipient who did not get it."""
    with _open_session(settings) as server:
        try:
            replies = server.send_message(message, to_addrs=recipients)
        except smtplib.SMTPRecipientsRefused as error:
            # After a 421 the server disconnects and delivers to no recipient, but the error may omit some.
            replies = dict.fromkeys(recipients, (421, b"")) | error.recipients
    return {address: code for address, (code, _) in replies.items()}


@contextmanager
def _open_session(settings: MailSettings) -> Iterator[smtplib.SMTP]:
    name = _format_server_name(settings)
    try:
        with closing(_connect(settings)) as server:
            if settings.smtp_security == "starttls":
                server.starttls(context=create_tls_context())
            if settings.smtp_user:
                server.login(settings.smtp_user, reveal_secret(settings.smtp_password))
            yield server
            with suppress(OSError):  # the mail is delivered, whatever the server says now
                server.quit()
    except ssl.SSLCertVerificationError as error:
        cause = f"{name} has a certificate that can't be trusted: {error.verify_message}."
        remedy = "Use the host that its certificate names. For a private authority, set SSL_CERT_FILE."
        raise ServiceError(cause, remedy, id="tls.certificate_untrusted") from None
    except (SMTPResponseException, SMTPNotSupportedError, ssl.SSLError, UnicodeError) as error:
        if (code := getattr(error, "smtp_code", None)) in _TRANSIENT_CODES:
            raise TransientError(
                f"{name} deferred the mail ({code}).", "Try again later.", id="mail.deferred", status=code
            ) from None
        if isinstance(error, smtplib.SMTPAuthenticationError | UnicodeError):
            raise ServiceError(
                f"{name} refuses the login.", "Check smtp_user and smtp_password.", id="mail.login_refused"
            ) from None
        remedy = "Check smtp_security, smtp_port and mail_from."
        raise ServiceError(f"{name} refuses: {error}", remedy, id="mail.refused", status=code) from None
    except OSError as error:
        cause = f"{name} can't be reached: {error}"
        raise TransientError(cause, "Check smtp_host and smtp_port.", id="mail.server_unreachable") from None


def _build_recipients_error(settings: MailSettings, refused: Mapping[str, int], total: int) -> ServiceError:
    name, codes = _format_server_name(settings), ", ".join(map(str, sorted(set(refused.values()))))
    deferred = [address for address, code in refused.items() if code in _TRANSIENT_CODES]
    if len(deferred) == total:
        return TransientError(
            f"{name} deferred the mail ({codes}).", "Try again later.", id="mail.deferred", count=total
        )
    remedy = "Try again later." if len(deferred) == len(refused) else "Check their addresses."
    error = RecipientsError(
        f"{name} refuses {len(refused)} of the {total} recipients ({codes}).",
        remedy,
        id="mail.recipients_refused",
        count=len(refused),
    )
    error.deferred = deferred if len(refused) < total else list(refused)
    error.is_partly_delivered = len(refused) < total
    return error


def _get_port(settings: MailSettings) -> int:
    return settings.smtp_port or _DEFAULT_PORTS[settings.smtp_security]


def _format_server_name(settings: MailSettings) -> str:
    return f"The mail server {settings.smtp_host}:{_get_port(settings)}"


def _connect(settings: MailSettings) -> smtplib.SMTP:
    host, port = settings.smtp_host, _get_port(settings)
    if settings.smtp_security == "ssl":
        return smtplib.SMTP_SSL(host, port, timeout=TIMEOUT_SECONDS, context=create_tls_context())
    return smtplib.SMTP(host, port, timeout=TIMEOUT_SECONDS)


def _parse_addresses(recipients: Sequence[str]) -> list[str]:
    """Each recipient is an address, with or without a name, or several with commas between them."""
    addresses = [[address for _, address in getaddresses([text]) if address] for text in recipients]
    # A line break could add a header, and so could one that is hidden in an encoded word.
    has_breaks = any(len(f"{text}.".splitlines()) > 1 or "=?" in text for text in recipients)
    are_valid = all(group and all("@" in address for address in group) for group in addresses)
    if has_breaks or not recipients or not are_valid:
        raise UsageError(
            "A mail needs recipients, each written on one line as ann@example.com or Ann <ann@example.com>.",
            "Check `to`, `cc` and `bcc`, or set alert_email. Put a name that has a comma in double quotes.",
            id="mail.invalid_recipients",
        )
    return list(dict.fromkeys(chain.from_iterable(addresses)))


def _build_message(
    settings: MailSettings, to: Sequence[str], cc: Sequence[str], subject: str
) -> EmailMessage:
    message = EmailMessage()
    message["From"] = settings.mail_from or next(iter(settings.alert_email), to[0])
    message["To"] = ", ".join(to)
    if cc:
        message["Cc"] = ", ".join(cc)
    subject = " ".join(mask(subject).split())
    if "=?" in subject:  # it could be decoded as an encoded word, even into a line break and a new header
        message.set_raw("Subject", Header(subject, "utf-8", header_name="Subject").encode())
    else:
        message["Subject"] = subject
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain="subjob.invalid")
    return message


def _attach_files(message: EmailMessage, files: Sequence[Path]) -> None:
    size = 0
    try:
        for path in files:
            size += path.stat().st_size
        if size > MAX_ATTACHMENT_BYTES:
            cause = f"The attachments are larger than {MAX_ATTACHMENT_BYTES // 2**20} MB."
            raise InputError(cause, "Mail their paths instead.", id="mail.attachments_too_large")
        for path in files:
            media_type, compression = mimetypes.guess_type(path.name)
            main, sub = (media_type if media_type and not compression else _BINARY_TYPE).split("/", 1)
            name = " ".join(path.name.replace("=?", "= ?").splitlines())  # it goes into a header
            message.add_attachment(path.read_bytes(), maintype=main, subtype=sub, filename=name)
    except OSError as error:
        raise InputError(
            f"The attachment {path} can't be read: {error.strerror}.", id="file.unreadable", path=path
        ) from None
