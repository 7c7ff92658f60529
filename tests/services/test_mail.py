import pytest

from subjob.configuration.settings import MailSettings
from subjob.errors import ServiceError, TransientError, UsageError
from subjob.services import mail
from tests.support.errors import raises_error

ANN, BOB = "ann@example.com", "bob@example.com"
LATER, UNKNOWN = "451 Try again later", "550 No such user"


@pytest.fixture
def send(mailbox, monkeypatch):
    monkeypatch.setattr(mail, "RETRY_DELAYS", (0, 0))

    def send(answers):
        mailbox.answers = {key: list(replies) for key, replies in answers.items()}
        mail.send_message(MailSettings(**mailbox.keys), [f"Ann <{ANN}>", BOB], "Subject", "Body")

    return send


@pytest.mark.parametrize(
    ("answers", "deliveries"),
    [
        ({ANN: [LATER] * 2, BOB: [LATER] * 2}, [[ANN, BOB]]),
        ({"DATA": [LATER]}, [[ANN, BOB]]),
        ({ANN: ["421 Closing"]}, [[ANN, BOB]]),
        ({BOB: [LATER]}, [[ANN], [BOB]]),
        ({BOB: [LATER], "DATA": [LATER]}, [[ANN, BOB]]),
    ],
)
def test_a_temporary_refusal_is_retried_and_nobody_gets_two_copies(answers, deliveries, send, mailbox):
    send(answers)
    assert mailbox.recipients == deliveries


@pytest.mark.parametrize(
    ("answers", "error_id", "may_send_again", "deliveries"),
    [
        ({ANN: [LATER] * 3, BOB: [LATER] * 3}, "mail.deferred", True, []),
        ({"DATA": [LATER] * 3}, "mail.deferred", True, []),
        ({BOB: [LATER] * 3}, "mail.recipients_refused", False, [[ANN]]),
        ({ANN: [UNKNOWN], BOB: [LATER]}, "mail.recipients_refused", False, [[BOB]]),
        ({"DATA": ["554 Spam"]}, "mail.refused", False, []),
    ],
)
def test_a_refusal_that_stays(answers, error_id, may_send_again, deliveries, send, mailbox):
    with raises_error(ServiceError, error_id) as raised:
        send(answers)
    assert (isinstance(raised.value, TransientError), mailbox.recipients) == (may_send_again, deliveries)


def test_copies_and_html(mailbox):
    settings = MailSettings(**mailbox.keys)
    mail.send_message(
        settings, [ANN], "Hi", "Text", cc=[f'"Roy, Zoé" <{BOB}>'], bcc=["eve@example.com"], html="<b>é</b>"
    )
    [message] = mailbox.messages
    assert mailbox.recipients == [[ANN, BOB, "eve@example.com"]]
    assert (message["Cc"].addresses[0].display_name, message["Bcc"]) == ("Roy, Zoé", None)
    assert [message.get_body(kind).get_content().strip() for kind in ("plain", "html")] == [
        "Text",
        "<b>é</b>",
    ]


@pytest.mark.parametrize("text", ["a\r\nX-Added: 1", "=?utf-8?q?a=0D=0AX-Added:_1?=", "é =?utf-8?q?a?=" * 9])
def test_text_stays_text_in_headers(text, mailbox, tmp_path):
    (file := tmp_path / text).write_text("data")
    mail.send_message(MailSettings(**mailbox.keys), [ANN], text, "Body", [file])
    [message] = mailbox.messages
    assert message["Subject"] == " ".join(text.split())
    assert not any("X-Added" in part for part in message.walk())


@pytest.mark.parametrize(
    "cc",
    [f"{BOB}\nX-Added: 1", f"{BOB}\n", "bob", f"Roy, Bob <{BOB}>", f"=?utf-8?q?a=0AX-Added:_1?= <{BOB}>"],
)
def test_a_malformed_recipient_is_refused(cc, mailbox):
    with raises_error(UsageError, "mail.invalid_recipients"):
        mail.send_message(MailSettings(**mailbox.keys), [ANN], "Hi", "Body", cc=[cc])
    assert not mailbox.messages
