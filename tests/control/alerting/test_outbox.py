import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from subjob import SubjobError, abort, job, note_change, return_code, send_mail, step, warn
from subjob.blocks.services import MailServer
from tests.support.errors import raises_error
from tests.support.mail import run_smtp_server
from tests.support.runs import get_mail_body, read_last_run
from tests.support.servers import reserve_port

pytestmark = pytest.mark.usefixtures("isolated_runs")


@step
def load():
    note_change("sales: 3 rows")


@step
def sum_up(code: int):
    (abort if code >= 10 else warn)("The totals differ.", code)


@job
def summing(code: int):
    sum_up(code)


@job
def nightly(code: int = 14):
    load()
    summing(code)


def test_one_mail_for_the_tree_says_what_failed_what_changed_and_how_to_resume(set_keys, mailbox):
    set_keys(mailbox.keys)
    state = nightly(code=42, return_state=True)
    [mail] = mailbox.messages
    assert mail["Subject"] == "[Subjob none] nightly failed (code 42)"
    assert "Failed step: sum-up\n  The totals differ.\n  Error id: job.aborted" in get_mail_body(mail)
    assert "Data was changed:\n  sales: 3 rows" in get_mail_body(mail)
    assert "test_outbox.py:nightly --context none -p code=42 --resume" in get_mail_body(mail)
    assert f"/runs/flow-run/{state.state_details.flow_run_id}" in get_mail_body(mail)


@pytest.mark.parametrize(("code", "alert_on", "mails"), [(1, "", 0), (2, "", 1), (1, "1", 1), (9, "10", 0)])
def test_alert_on(code, alert_on, mails, set_keys, mailbox):
    set_keys(mailbox.keys | {"alert_on": alert_on})
    summing(code)
    assert len(mailbox.messages) == mails
    assert all("No step reported a change" in get_mail_body(mail) for mail in mailbox.messages)


def test_a_job_that_is_retried_alerts_once(set_keys, mailbox):
    set_keys(mailbox.keys)
    assert return_code(summing.with_options(retries=2)(14, return_state=True)) == 14
    assert len(mailbox.messages) == 1


def test_a_wrong_parameter_alerts_too(set_keys, mailbox):
    set_keys(mailbox.keys)
    assert return_code(summing("many", return_state=True)) == 11
    assert [mail["Subject"] for mail in mailbox.messages] == ["[Subjob none] summing failed (code 11)"]
    assert "Error id: parameter.invalid" in get_mail_body(mailbox.messages[0])


def test_a_handler_that_mails_does_not_hide_the_failure(set_keys, mailbox, tmp_path):
    attachment = tmp_path / "báo cáo.csv"
    attachment.write_bytes(b"a,b\r\n")

    @job
    def child():
        try:
            sum_up(20)
        except SubjobError:
            send_mail("Failed\r\nBcc: x@example.com", "See the file.", "ops@example.com", [attachment])
            abort("Stopped after the mail.")

    set_keys(mailbox.keys)
    assert return_code(job(lambda: child())(return_state=True)) == 14
    handler_mail, alert = mailbox.messages
    assert (handler_mail["Subject"], handler_mail["Bcc"], handler_mail["To"]) == (
        "Failed Bcc: x@example.com",
        None,
        "ops@example.com",
    )
    [part] = handler_mail.iter_attachments()
    assert (part.get_filename(), part.get_payload(decode=True)) == ("báo cáo.csv", b"a,b\r\n")
    assert "It failed with code 20, which was handled" in get_mail_body(alert)


def test_a_mail_server_that_is_down_leaves_the_real_error(set_keys, mailbox, caplog):
    set_keys(mailbox.keys | {"smtp_port": reserve_port()})
    with raises_error(SubjobError, "job.aborted"):
        nightly()
    assert "The alert was not delivered by mail" in caplog.text


def test_an_alert_that_is_not_delivered_raises_a_warning_to_three(set_keys, mailbox):
    set_keys(mailbox.keys | {"smtp_port": reserve_port()})
    summing(2)
    assert return_code(read_last_run("summing").state) == 3


@pytest.mark.parametrize("security", ["starttls", "ssl"])
def test_the_mail_servers_certificate_is_verified(security, set_keys, tmp_path, monkeypatch, caplog):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    options = (
        {"tls_context": tls} if security == "starttls" else {"ssl_context": tls, "auth_require_tls": False}
    )

    def authenticator(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"mail-secret", handled=False)

    with run_smtp_server(authenticator=authenticator, **options) as mailbox:
        set_keys(
            mailbox.keys | {"smtp_security": security, "smtp_user": "etl", "smtp_password": "mail-secret"}
        )
        summing(2)
        assert not mailbox.messages
        assert "certificate" in caplog.text

        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        summing(2)
        assert ["This alert is late" in get_mail_body(mail) for mail in mailbox.messages] == [False, True]


def test_a_later_run_sends_an_undelivered_alert(set_keys, mailbox, monkeypatch):
    monkeypatch.setattr("subjob.services.mail.RETRY_DELAYS", ())
    mailbox.answers["ops@example.com"] = ["451 Later"]
    keys = mailbox.keys | {"alert_email": "dev@example.com,ops@example.com"}
    assert return_code(summing(2, context_params=keys, return_state=True)) == 3
    summing(1), summing(1)  # these have no mail settings
    assert mailbox.recipients == [["dev@example.com"], ["ops@example.com"]]


def test_a_mail_block_among_the_alert_blocks_gets_the_alert(set_keys, mailbox):
    MailServer(**mailbox.keys).save("on-call", overwrite=True)
    set_keys({"alert_blocks": "subjob-mail/on-call"})
    summing(2)
    assert len(mailbox.messages) == 1


def test_a_notification_block_gets_the_alert(set_keys):
    received = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        block = CustomWebhookNotificationBlock(
            name="chat", url=f"http://127.0.0.1:{server.server_port}/", json_data={"text": "{{subject}}"}
        )
        block.save("chat", overwrite=True)
        set_keys({"alert_blocks": "custom-webhook/chat"})
        summing(2)
    assert received == [{"text": "[Subjob none] summing succeeded with warnings (code 2)"}]


@pytest.mark.parametrize("invalid_text", ["alert_emial: x", "a: [", None])
def test_an_invalid_context_file_alerts_its_cached_recipients(invalid_text, set_keys, mailbox, tmp_path):
    file = tmp_path / "prod.yaml"
    file.write_text(json.dumps(mailbox.keys | {"output_dir": "output"}))
    summing(1, context=str(file))
    file.write_text(invalid_text) if invalid_text else file.unlink()
    assert return_code(summing(1, context=str(file), return_state=True)) in (11, 12)
    [mail] = mailbox.messages
    assert mail["Subject"].startswith("[Subjob prod] summing failed")
