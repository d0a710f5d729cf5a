import os
import shutil

import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.fs import AccessDenied, FileChanged, IsAFolder, NotFound, Registry
from support.builders import write_safetensors
from support.processes import free_ports, server_process

pytestmark = pytest.mark.full

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    gzip on; gzip_types *;
    keepalive_requests 3;
    server {
        listen 127.0.0.1:PORT;
        root served;
        location /no-ranges/ { alias served/; max_ranges 0; }
        location /no-etag/ { alias served/; etag off; }
        location /private/ { alias served/; auth_basic private; auth_basic_user_file users; }
        location = /latest { return 302 /model.bin; }
    }
}
"""


@pytest.fixture
def nginx(root):
    [port], home = free_ports(1), root.parent
    (home / "nginx.conf").write_text(CONFIG.replace("PORT", str(port)))
    (home / "users").write_text("me:{PLAIN}secret\n")
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with server_process([program, "-p", home, "-c", "nginx.conf", "-e", "stderr"], port):
        yield f"http://127.0.0.1:{port}"


@pytest.mark.filterwarnings("ignore:.*ignores Range")
@pytest.mark.parametrize(
    "path", ["model.bin", "latest", "no-etag/model.bin", "no-ranges/model.bin"]
)
def test_a_file_reads_right_and_reopens_for_no_bytes(nginx, backend, data, path):
    spans, fetched = [(at, 5000) for at in range(0, 1_400_000, 70_000)], []
    for _ in range(2):
        blob = backend.open(f"{nginx}/{path}", path)
        assert blob.read_ranges(spans) == [data[at : at + length] for at, length in spans]
        fetched.append(backend.remote.traffic.stats().bytes_fetched)
    assert fetched[1] - fetched[0] < 200  # A redirect has a little body.


def test_a_file_replaced_while_open_raises_and_then_opens(nginx, root, backend, data):
    blob = backend.open(f"{nginx}/model.bin", "a")
    (root / "model.bin").write_bytes(data[::-1])
    with pytest.raises(FileChanged):
        blob.read()
    assert backend.open(f"{nginx}/model.bin", "a").read() == data[::-1]


def test_writes_within_one_second_share_an_etag_and_are_still_told_apart(nginx, root, backend):
    for turn in range(10):
        (root / "busy").write_text(str(turn))
        assert backend.open(f"{nginx}/busy", "a").read() == b"%d" % turn


def test_refusals_folders_and_empty_files_are_told_apart(nginx, root, connect, backend):
    os.mkdir(root / "sub")
    (root / "empty").touch()
    assert backend.open(f"{nginx}/empty", "a").size == 0
    assert connect(auth=("me", "secret")).open(f"{nginx}/private/model.bin", "a").size
    errors = {"private/a": AccessDenied, "a": NotFound, "sub": IsAFolder, "sub/": IsAFolder}
    for path, error in errors.items():
        with pytest.raises(error):
            backend.open(f"{nginx}/{path}", path)


@pytest.mark.parametrize("path", ["my model", "my%20model/"])
def test_a_model_folder_opens_without_an_index_page(nginx, root, path):
    write_safetensors(root / "my model/model.safetensors", {"w": (3, 4)})
    with open_checkpoint(f"{nginx}/{path}", registry=Registry()) as checkpoint:
        assert checkpoint["w"].read().shape == (3, 4)
