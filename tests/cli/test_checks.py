from subjob.cli.checks import iter_checks
from subjob.control.context import resolve_context
from subjob.errors import UsageError
from tests.support import services
from tests.support.errors import raises_error

server = services.server


def test_context_check_tries_each_service(server):
    server.handle = lambda request: "hello"
    keys = {"service.shop.url": server.url, "service.half.token": "t"}
    checks = dict(iter_checks(resolve_context("none", keys)))
    assert checks["service shop"]().endswith("answers")
    with raises_error(UsageError, "context.key_missing", parameter="service.half.url"):
        checks["service half"]()
