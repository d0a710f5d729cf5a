"""Credentials, redirects, certificates and proxies."""

import select
import socket
import ssl
import sys
import traceback
from base64 import b64encode
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme

from ckptlens.fs import AccessDenied, InvalidArgument, StorageError
from ckptlens.fs._cache.block_cache import BlockCache
from support.http_server import FolderServer, serve_folder, status

SIGNED = "model.bin?X-Sig=a%2Fb%3d+c&list=[1]|2&empty="


def basic(pair):
    return "Basic " + b64encode(pair).decode()


def redirect(location):
    return status(302, {"Location": location})


@pytest.fixture
def other(root):
    with serve_folder(root) as server:
        yield server


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def secure(root, tls):
    with serve_folder(root, tls=tls) as server:
        yield server


class Proxy(FolderServer):
    """Answers plain requests from its own folder, and tunnels to loopback ports."""

    def __init__(self, root):
        super().__init__(root)
        self.tunnels = []
        self.RequestHandlerClass = type(
            "Handler", (self.RequestHandlerClass,), {"do_CONNECT": lambda h: self.tunnel(h)}
        )

    def route(self, request):
        return super().route(type(request)("GET", urlsplit(request.target).path, request.headers))

    def tunnel(self, handler):
        self.tunnels.append(handler.headers)
        handler.close_connection = True
        if handler.headers["Proxy-Authorization"] != basic(b"me:secret"):
            handler.send_error(407)
            return
        near = handler.connection
        with socket.create_connection(("127.0.0.1", int(handler.path.split(":")[1]))) as far:
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while piece := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(piece)


@pytest.fixture
def proxy(root):
    with Proxy(root) as proxy:
        proxy.login = proxy.url.replace("//", "//me:secret@")
        yield proxy


def test_a_signed_url_is_sent_as_it_is_and_so_is_a_redirect(server, other, open_model, data):
    server.fault = redirect(f"{other.url}/{SIGNED}")
    assert open_model(name=SIGNED).read() == data
    assert {request.target for request in server.requests + other.requests} == {f"/{SIGNED}"}


def test_a_redirect_is_followed_once_and_again_when_it_expires(server, other, open_model, data):
    server.fault = redirect(f"{other.url}/model.bin")
    blob = open_model()
    blob.read(100_000, 10)
    assert server.request_count == 1
    other.inject(status(403))
    # A short read is one request. Of several side by side, any number might ask for the address.
    assert blob.read(400_000, 10) == data[400_000:400_010]
    assert server.request_count == 2
    assert blob.read() == data
    assert server.request_count == 2


def test_a_redirect_that_is_signed_for_one_range_is_tried_again_only_once(
    server, other, open_model, data
):
    def sign(request, reply):
        reply.replace(302, {"Location": f"{other.url}/model.bin?{request.range[0]}"})

    def check(request, reply):
        if not request.target.endswith(f"?{request.range[0]}"):
            reply.replace(403)

    server.fault, other.fault = sign, check
    blob = open_model()
    for at in (200_000, 400_000, 600_000):
        assert blob.read(at, 10) == data[at : at + 10]
    assert [request.status for request in other.requests] == [206, 403, 206, 206, 206]


@pytest.mark.parametrize(
    ("options", "login", "expected"),
    [
        ({"token": "t0ken"}, "", "Bearer t0ken"),
        ({"auth": ["me", "p:w"]}, "", basic(b"me:p:w")),
        ({}, "me:p%40w@", basic(b"me:p@w")),
    ],
)
def test_credentials_go_only_to_their_origin(server, other, connect, options, login, expected):
    server.inject(redirect("/moved"), redirect(f"{other.url}/model.bin"))
    backend = connect(headers={"x-api-key": "k3y"}, **options)
    backend.open(f"{server.url}/a".replace("//", f"//{login}"), "a").read()

    def seen(server):
        return [(r.headers["Authorization"], r.headers["X-Api-Key"]) for r in server.requests]

    assert seen(server) == [(expected, "k3y")] * 2
    assert seen(other) == [(None, None)] * 2


def test_different_credentials_share_no_blocks(server, connect, open_model):
    cache = BlockCache()
    for token, sent in [("a", 65_536), ("b", 65_536), ("a", 0)]:
        server.reset()
        open_model(connect(cache, token=token))
        assert server.bytes_sent == sent


@pytest.mark.parametrize(
    "location", ["/model.bin?secret", "file:///secret", "ftp://127.0.0.1/secret", "http://[secret"]
)
def test_a_redirect_that_loops_or_leaves_http_is_refused(server, open_model, location):
    server.fault = redirect(location)
    with pytest.raises(StorageError, match="redirect") as caught:
        open_model()
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("fault", [status(403, body=b"hunter2"), status(503), redirect("?hunter2")])
def test_no_secret_or_host_is_in_a_traceback(server, connect, fault):
    server.fault, secret = fault, "hunter2"
    path = f"{server.url}/a?sig={secret}".replace("//", f"//me:{secret}@")
    with pytest.raises((AccessDenied, StorageError)) as caught:
        connect(token=secret).open(path, "models://a")
    text = "".join(traceback.format_exception(caught.value))
    assert secret not in text
    assert "127.0.0.1" not in text


@pytest.mark.parametrize(
    "path", ["http://", "http://127.0.0.1:port/", "http://[::1/", "http://a b/"]
)
def test_a_malformed_url_is_refused(backend, path):
    with pytest.raises(InvalidArgument, match="not a valid URL"):
        backend.open(path, "a")


@pytest.mark.parametrize(
    "options",
    [
        {"tiemout": "hunter2"},
        {"timeout": 0},
        {"retries": "hunter2"},
        {"auth": "hunter2"},
        {"verify": "hunter2"},
        {"headers": "hunter2"},
        {"headers": {"range": "hunter2"}},
        {"headers": {"Bearer hunter2": ""}},
        {"token": "hunter2\r\nX: 1"},
    ],
)
def test_a_bad_option_is_refused_without_showing_it(connect, options):
    with pytest.raises(InvalidArgument) as caught:
        connect(**options)
    assert "hunter2" not in str(caught.value).lower()


def test_an_unknown_authority_is_refused_at_once(secure, backend):
    with pytest.raises(StorageError, match=r"certificate is not trusted.*ca_file"):
        backend.open(f"{secure.url}/model.bin", "a")
    assert secure.connection_count == 1


def test_a_certificate_for_another_host_is_refused(root, authority, ca_file, connect):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("other.invalid").configure_cert(context)
    with serve_folder(root, tls=context) as server:
        with pytest.raises(StorageError, match="for another host"):
            connect(ca_file=ca_file).open(f"{server.url}/model.bin", "a")
        assert connect(verify=False).open(f"{server.url}/model.bin", "a").size


@pytest.mark.parametrize("setting", ["ca_file", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority_can_be_named(secure, ca_file, connect, monkeypatch, data, setting):
    monkeypatch.setenv(setting, ca_file)
    backend = connect(ca_file=ca_file if setting == "ca_file" else None)
    assert backend.open(f"{secure.url}/model.bin", "a").read() == data


def test_a_missing_ca_file_is_named(secure, connect, tmp_path):
    with pytest.raises(InvalidArgument, match="ca_file"):
        connect(ca_file=tmp_path / "absent").open(f"{secure.url}/model.bin", "a")


def test_a_client_certificate_is_presented(secure, tls, authority, ca_file, connect, tmp_path):
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    with pytest.raises(StorageError):
        connect(ca_file=ca_file, retries=0).open(f"{secure.url}/model.bin", "a")
    backend = connect(ca_file=ca_file, client_cert=tmp_path / "me.pem")
    assert backend.open(f"{secure.url}/model.bin", "a").size


def test_https_is_never_downgraded(secure, server, ca_file, connect):
    secure.fault = redirect(f"{server.url}/model.bin")
    with pytest.raises(StorageError, match="plain HTTP"):
        connect(ca_file=ca_file).open(f"{secure.url}/model.bin", "a")
    assert server.request_count == 0


def test_plain_requests_go_to_the_proxy(server, proxy, open_model, monkeypatch, data):
    monkeypatch.setenv("http_proxy", proxy.login)
    assert open_model().read() == data
    assert server.request_count == 0
    assert proxy.requests[0].target == f"{server.url}/model.bin"
    assert proxy.requests[0].headers["Proxy-Authorization"] == basic(b"me:secret")


@pytest.mark.parametrize(("no_proxy", "options"), [("a, 127.0.0.1", {}), ("", {"proxy": ""})])
def test_the_proxy_can_be_passed_by(proxy, connect, open_model, monkeypatch, no_proxy, options):
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    open_model(connect(**options))
    assert proxy.request_count == 0


def test_a_tunnel_keeps_each_sides_credentials_from_the_other(
    secure, proxy, ca_file, connect, monkeypatch, data
):
    monkeypatch.setenv("HTTPS_PROXY", proxy.login)
    assert connect(ca_file=ca_file, token="t").open(f"{secure.url}/model.bin", "a").read() == data
    assert [headers["Authorization"] for headers in proxy.tunnels] == [None]
    assert {request.headers["Proxy-Authorization"] for request in secure.requests} == {None}


def test_a_proxy_that_refuses_is_named_as_the_cause(secure, proxy, ca_file, connect):
    with pytest.raises(StorageError, match="proxy refused"):
        connect(ca_file=ca_file, proxy=proxy.url).open(f"{secure.url}/model.bin", "a")


def test_a_proxy_that_we_cannot_use_is_not_passed_by(server, connect, open_model):
    with pytest.raises(InvalidArgument, match="SOCKS"):
        open_model(connect(proxy="socks5://127.0.0.1:1"))
    assert server.request_count == 0


@pytest.mark.parametrize(
    ("no_proxy", "is_passed_by"),
    [
        ("example.invalid, 10.0.0.0/8, 127.0.0.0/8", True),
        ("::1/128 127.0.0.9/24", True),
        ("10.0.0.0/8,127.0.1.0/24,/,127.0.0.0/99", False),
    ],
)
def test_no_proxy_takes_ranges_of_addresses(proxy, open_model, monkeypatch, no_proxy, is_passed_by):
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    open_model()
    assert proxy.request_count == (0 if is_passed_by else 1)


@pytest.mark.parametrize(
    ("host", "sent"), [("Straße.invalid", "xn--strae-oqa.invalid"), ("a_b.invalid", "a_b.invalid")]
)
def test_a_host_is_spelled_as_browsers_spell_it(proxy, connect, host, sent):
    connect(proxy=proxy.url).open(f"http://{host}/model.bin", "a")
    assert proxy.requests[0].target == f"http://{sent}/model.bin"


def test_interim_replies_are_skipped_but_not_for_ever(server, connect, open_model, data):
    server.fault = lambda _, reply: setattr(reply, "interim", (103, 100, 102, 103))
    assert open_model().read() == data
    assert (server.request_count, server.connection_count) == (2, 1)
    server.fault = lambda _, reply: setattr(reply, "interim", (103,) * 100)
    with pytest.raises(StorageError, match="not HTTP"):
        open_model(connect(retries=0))


def test_macos_asks_the_system_whom_to_trust_unless_told(secure, ca_file, connect, monkeypatch):
    def system_context(protocol):
        asked.append(protocol)
        return ssl.create_default_context(cafile=ca_file)

    asked = []
    monkeypatch.setitem(sys.modules, "truststore", SimpleNamespace(SSLContext=system_context))
    monkeypatch.setattr("ckptlens.fs._backends.http.pool.sys", SimpleNamespace(platform="darwin"))
    for name in "SSL_CERT_FILE", "SSL_CERT_DIR":
        monkeypatch.delenv(name, raising=False)
    for options in {}, {"ca_file": ca_file}, {"verify": False}:
        assert connect(**options).open(f"{secure.url}/model.bin", "a").size
    assert asked == [ssl.PROTOCOL_TLS_CLIENT]
