import json
import logging

import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import InvalidArgument
from ckptlens.service import Settings
from ckptlens.service._state import open_checkpoints
from support.http_server import serve_folder, status
from support.service import API, app_for, bearer, get, problem

MODEL = "m://model.safetensors"


@pytest.fixture
def guarded(root):
    return TestClient(app_for({"m": root}, token="reader", admin_token="admin"))


def test_every_route_but_health_and_the_page_wants_the_token(guarded):
    assert get(guarded, "variables", bearer("reader"), uri=MODEL).is_success  # Now it is warm.
    paths = guarded.get("/openapi.json").json()["paths"]
    assert len(paths) > 12
    for path in paths.keys() - {"/healthz"}:
        for method in *paths[path], "head":
            reply = guarded.request(method, path, params={"uri": MODEL})
            assert reply.status_code == 401, path
            assert reply.headers["www-authenticate"].startswith("Bearer")
    assert guarded.get("/healthz").is_success


@pytest.mark.parametrize(
    "value", [b"", b"Bearer", b"Bearer reade", b"Bearer readers", b"Basic reader", b"Bearer \xe9"]
)
def test_a_wrong_token_is_refused(guarded, value):
    problem(get(guarded, "mounts", {"Authorization": value}), 401, "unauthorized")


def test_the_page_needs_no_token_and_may_load_nothing_from_outside(guarded):
    for path, kind in ("/", "html"), ("/docs", "html"), ("/static/js/main.js", "javascript"):
        reply = guarded.get(path)
        assert reply.headers["content-type"].startswith(f"text/{kind}")
        assert "default-src 'none'; script-src 'self';" in reply.headers["content-security-policy"]
        assert (
            guarded.get(path, headers={"If-None-Match": reply.headers["etag"]}).status_code == 304
        )
    for path in "/static/%2e%2e/_app.py", "/static/%2e%2e/api/v1/mounts":
        problem(guarded.get(path), 404, "unknown_route")


def test_the_admin_token_also_reads(guarded):
    assert get(guarded, "mounts", {"Authorization": "bearer admin"}).is_success


@pytest.mark.parametrize(
    ("settings", "host", "allowed"),
    [
        ({}, "localhost:8000", True),
        ({}, "[::1]:8000", True),
        ({}, "rebound.example", False),
        ({}, "localhost.rebound.example", False),
        ({}, "127.0.0.1@rebound.example", False),
        ({"token": "t"}, "rebound.example", False),
        ({"host": "0.0.0.0"}, "rebound.example", False),
        ({"host": "0.0.0.0", "token": "t"}, "proxy.example", True),
        ({"allowed_hosts": "Proxy.example"}, "proxy.example:443", True),
        ({"allowed_hosts": "proxy.example", "host": "::", "token": "t"}, "other.example", False),
    ],
)
def test_host_is_checked_on_loopback(root, settings, host, allowed):
    client = TestClient(app_for({"m": root}, **settings), "http://127.0.0.1")
    reply = get(client, "mounts", {"Host": host} | bearer("t"))
    assert reply.is_success if allowed else problem(reply, 400, "host_not_allowed")


def test_cors_is_off_unless_configured(client, root):
    origin = {"Origin": "https://site.example"}
    asking = origin | {"Access-Control-Request-Method": "GET"}
    assert "access-control-allow-origin" not in get(client, "mounts", origin).headers

    client = TestClient(app_for({"m": root}, token="t", cors_origins=[origin["Origin"]]))
    asking["Access-Control-Request-Headers"] = "authorization"
    for reply in (
        client.options(f"{API}/mounts", headers=asking),
        get(client, "variables", origin, uri=MODEL),
        get(client, "variables", origin | bearer("t"), uri=MODEL),
    ):
        assert reply.headers["access-control-allow-origin"] == origin["Origin"]
    other = get(client, "variables", {"Origin": "https://x.example"} | bearer("t"), uri=MODEL)
    assert "access-control-allow-origin" not in other.headers


def test_requests_are_limited_in_size(guarded, monkeypatch):
    monkeypatch.setenv("CKPTLENS_LIMIT_REQUEST_BYTES", "100")
    problem(get(guarded, "variables", bearer("admin"), uri="x" * 100), 414, "limit_exceeded")
    reply = guarded.put(f"{API}/mounts/n", content=b" " * 101, headers=bearer("admin"))
    assert "request_bytes" in problem(reply, 413, "limit_exceeded")["detail"]


def test_only_the_admin_changes_mounts(client, guarded, root):
    body = {"target": str(root)}
    problem(client.put(f"{API}/mounts/n", json=body, headers=bearer("")), 403, "admin_only")
    problem(client.delete(f"{API}/mounts/m"), 403, "admin_only")
    problem(guarded.put(f"{API}/mounts/n", json=body, headers=bearer("reader")), 403)
    problem(guarded.delete(f"{API}/mounts/m", headers=bearer("reader")), 403)
    problem(TestClient(app_for({}, admin_token="a")).put(f"{API}/mounts/n", json=body), 401)
    assert get(guarded, "mounts", bearer("reader")).json() == {
        "mounts": [{"scheme": "m", "uri": "m://", "backend": "file", "writable": False}]
    }


def test_a_mount_is_added_replaced_and_removed(guarded, root, tmp_path):
    guarded.headers.update(bearer("admin"))

    def put(target, scheme="n"):
        return guarded.put(f"{API}/mounts/{scheme}", json={"target": str(target)})

    def listing():
        return get(guarded, "variables", uri="n://model.safetensors")

    assert (put(root).status_code, listing().status_code) == (201, 200)
    problem(put("nowhere://x"), 404, "unknown_scheme")
    assert listing().is_success
    assert put(tmp_path).status_code == 200
    problem(listing(), 404, "not_found")
    assert (put(root).status_code, listing().status_code) == (200, 200)
    assert guarded.delete(f"{API}/mounts/n").status_code == 204
    problem(listing(), 404, "unknown_scheme")
    problem(guarded.delete(f"{API}/mounts/n"), 404, "unknown_scheme")
    problem(put(root, "file"), 400)
    problem(put(root, "no_good"), 400)


def test_no_reply_or_log_holds_a_secret_or_a_path_behind_a_mount(guarded, root, caplog):
    caplog.set_level(logging.INFO, "ckptlens")
    guarded.headers.update(bearer("admin"))
    with serve_folder(root.parent) as storage:
        address = storage.url.removeprefix("http://")
        target = f"http://user:hunter2@{address}/{root.name}?key=hunter2"
        replies = [
            guarded.put(f"{API}/mounts/web", json=body)
            for body in ({"target": [target]}, {"url": target}, {"target": target})
        ]
        assert [reply.status_code for reply in replies] == [400, 400, 201]
        for fault in status(403), status(400, body=root.name.encode()), None:
            storage.fault = fault
            for route in "checkpoint", "files", "stats", "verify", "scan", "mounts":
                for uri in "web://model.safetensors", "web://gone", MODEL, "m://gone", "m://":
                    replies.append(get(guarded, route, uri=uri))
        replies.append(get(guarded, "checkpoint", uri="http://u:hunter2@localhost:1/?k=hunter2"))
    logged = [record.msg for record in caplog.records if record.name == "ckptlens.service"]
    assert len(logged) == len(replies)
    for text in [*logged, *(f"{reply.headers}{reply.text}" for reply in replies)]:
        assert not any(secret in text for secret in ("hunter2", root.name, address, "admin")), text


def test_an_unexpected_error_tells_where_but_not_what(client, monkeypatch, caplog):
    def fail(request):
        raise RuntimeError("/srv/secret/path")

    monkeypatch.setattr(open_checkpoints, "open_listing", fail)
    reply = get(client, "variables", uri=MODEL)
    line = json.loads(caplog.records[-1].msg)
    assert line["request_id"] == problem(reply, 500, "internal_error")["request_id"]
    assert line["error"]["type"] == "RuntimeError"
    assert line["error"]["stack"][-1].endswith(" fail")
    assert "secret" not in reply.text + caplog.text


def test_flags_win_over_the_environment_and_that_over_the_config(monkeypatch):
    monkeypatch.setenv("CKPTLENS_MAX_JOBS", "2")
    monkeypatch.setenv("CKPTLENS_WORKERS", "2")
    monkeypatch.setenv("CKPTLENS_CORS_ORIGINS", "https://a.example, https://b.example")
    monkeypatch.setenv("CKPTLENS_PORT", "tcp://10.0.0.1:8000")
    config = {"max_jobs": 1, "workers": 1, "port": 1, "reply_cache_bytes": "1KiB"}
    settings = Settings._layered(config, {"workers": 3, "port": None})
    assert (settings.port, settings.max_jobs, settings.workers) == (1, 2, 3)
    assert settings.reply_cache_bytes == 1024
    assert settings.cors_origins == ("https://a.example", "https://b.example")


def test_giving_other_settings_does_not_drop_the_token(monkeypatch):
    monkeypatch.setenv("CKPTLENS_TOKEN", "hunter2")
    settings = Settings(max_jobs=1)
    assert settings.token.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("given", "mentions"),
    [({"tokn": "hunter2"}, "'token'"), ({"token": "hunter2 "}, "spaces"), ({"port": -1}, "port")],
)
def test_a_bad_setting_is_named_but_not_quoted(given, mentions):
    with pytest.raises(InvalidArgument, match=mentions) as caught:
        Settings(**given)
    assert "hunter2" not in str(caught.value)
