"""One contract, on every kind of storage."""

import os
import uuid
from urllib.parse import quote

import fsspec
import pytest

from ckptlens.fs import AccessDenied, InvalidArgument, Registry
from ckptlens.fs.testing import FilesystemContract, ReadContract
from support import storage_servers


def mounted(target, **options):
    registry = Registry()
    registry.mount("models", target, writable=True, **options)
    return registry


def put_in_folder(folder, url=lambda name: f"models://{name}"):
    def put(name, data):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        return url(name)

    return put


def put_through(filesystem, base):
    def put(name, data):
        filesystem.pipe_file(f"{base}/{name}", data)
        return f"models://{name}"

    return put


def own_folder(parent):
    return f"{parent}/{uuid.uuid4().hex}"


class TestLocalPaths(FilesystemContract):
    @pytest.fixture
    def registry(self):
        return Registry()

    @pytest.fixture
    def put(self, tmp_path):
        return put_in_folder(tmp_path, lambda name: str(tmp_path / name))


class TestLocalMountWithoutUnnamedFiles(FilesystemContract):
    """As on macOS, Windows and NFS."""

    @pytest.fixture
    def registry(self, tmp_path, monkeypatch):
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
        return mounted(tmp_path)

    @pytest.fixture
    def put(self, tmp_path):
        return put_in_folder(tmp_path)


class TestMemory(FilesystemContract):
    @pytest.fixture
    def base(self):
        base = own_folder("")
        yield base
        fsspec.filesystem("memory").rm(base, recursive=True)

    @pytest.fixture
    def registry(self, base):
        return mounted(f"memory://{base}")

    @pytest.fixture
    def put(self, base):
        return put_through(fsspec.filesystem("memory"), base)


class S3Contract(FilesystemContract):
    @pytest.fixture(scope="class")
    @classmethod
    def bucket(cls, server):
        return server.new_bucket()

    @pytest.fixture
    def prefix(self):
        return uuid.uuid4().hex

    @pytest.fixture
    def registry(self, server, bucket, prefix):
        return mounted(f"s3://{bucket}/{prefix}", **server.options)

    @pytest.fixture
    def put(self, server, bucket, prefix):
        def put(name, data):
            server.put(bucket, f"{prefix}/{name}", data)
            return f"models://{name}"

        return put


class TestMoto(S3Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, s3):
        return s3


@pytest.mark.full
class TestSeaweedFS(S3Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        with storage_servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
            yield server

    def test_a_mount_with_a_wrong_secret_gets_nothing_from_the_cache(
        self, registry, file, server, bucket, prefix
    ):
        assert file.open().read() == b"0123456789"
        wrong = {**server.options, "secret": "not-the-secret"}
        registry.mount("guest", f"s3://{bucket}/{prefix}", **wrong)
        guest = registry.locate("guest://top/file")
        for operation in guest.open, guest.exists, guest.parent.children:
            with pytest.raises(AccessDenied) as refusal:
                operation()
            for hidden in "not-the-secret", bucket, "127.0.0.1":
                assert hidden not in str(refusal.value)


@pytest.mark.full
class TestGcsEmulator(FilesystemContract):
    @pytest.fixture(scope="class")
    @classmethod
    def options(cls, tmp_path_factory):
        with (
            pytest.MonkeyPatch.context() as patch,
            storage_servers.gcs_emulator(tmp_path_factory.mktemp("gcs")) as options,
        ):
            patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # The emulator has no gRPC.
            yield options

    @pytest.fixture
    def base(self):
        return own_folder("bkt")

    @pytest.fixture
    def registry(self, options, base):
        return mounted(f"gs://{base}", **options)

    @pytest.fixture
    def put(self, options, base):
        return put_through(fsspec.filesystem("gs", **options), base)


@pytest.mark.full
class TestAzurite(FilesystemContract):
    @pytest.fixture(scope="class")
    @classmethod
    def options(cls, tmp_path_factory):
        with storage_servers.azurite(tmp_path_factory.mktemp("azurite")) as options:
            fsspec.filesystem("az", **options).mkdir("bkt")
            yield options

    @pytest.fixture
    def base(self):
        return own_folder("bkt")

    @pytest.fixture
    def registry(self, options, base):
        return mounted(f"az://{base}", **options)

    @pytest.fixture
    def put(self, options, base):
        return put_through(fsspec.filesystem("az", **options), base)

    def test_a_name_that_adlfs_would_cut_short_is_refused(self, top, registry, options, base):
        with pytest.raises(InvalidArgument, match="#"):
            top.child("file#").open()
        with pytest.raises(InvalidArgument, match="#"):
            registry.open(f"az://{base}/top/file#", options)


@pytest.mark.full
class TestSftp(FilesystemContract):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("sftp")
        with storage_servers.sftp_server(folder) as (url, options):
            yield url, options, folder

    @pytest.fixture
    def folder(self, server):
        return server[2] / uuid.uuid4().hex

    @pytest.fixture
    def registry(self, server, folder):
        return mounted(f"{server[0]}{folder}", **server[1])

    @pytest.fixture
    def put(self, folder):
        return put_in_folder(folder)

    def test_an_unknown_host_key_is_refused_unless_the_policy_allows_it(
        self, registry, file, tmp_path
    ):
        (tmp_path / "empty").touch()
        registry.set_options("models", known_hosts=str(tmp_path / "empty"))
        with pytest.raises(AccessDenied, match="not in known_hosts"):
            registry.open(file.url)
        registry.set_options("models", host_key_policy="auto_add")
        assert registry.open(file.url).size == 10

    def test_a_changed_host_key_is_refused(self, registry, file, server, tmp_path):
        import paramiko

        host, kind, _ = (server[2] / "known_hosts").read_text().split()
        (tmp_path / "hosts").write_text(
            f"{host} {kind} {paramiko.ECDSAKey.generate().get_base64()}"
        )
        registry.set_options("models", known_hosts=str(tmp_path / "hosts"))
        with pytest.raises(AccessDenied, match="differs"):
            registry.open(file.url)

    def test_a_password_in_the_url_is_used_and_never_shown(self, server, folder, file):
        url, options, _ = server
        options = {key: value for key, value in options.items() if key != "password"}
        right, wrong = (
            f"{url.replace('@', f':{password}@')}{folder}/top/file"
            for password in ("dummy-password", "wrong-password")
        )
        assert Registry().open(right, options).url == f"{url}{folder}/top/file"
        with pytest.raises(AccessDenied) as refusal:
            Registry().open(wrong, options)
        assert "wrong-password" not in str(refusal.value)

    def test_confinement_sees_links_on_the_server(self, registry, file, folder):
        (folder / "top/in").symlink_to("file")
        (folder / "top/out").symlink_to("../../known_hosts")
        top = registry.locate("models://top", confined=True)
        assert sorted(entry[:3] for entry in top.children()) == [
            ("file", False, 10),
            ("in", False, 10),
        ]
        assert top.child("in").open().read() == b"0123456789"
        with pytest.raises(AccessDenied, match="symbolic link"):
            top.child("out").open()


@pytest.mark.full
class TestNginx(ReadContract):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("nginx")
        with storage_servers.nginx(folder) as url:
            yield url, folder / "www"

    @pytest.fixture
    def registry(self):
        return Registry()

    @pytest.fixture
    def put(self, server):
        name = uuid.uuid4().hex
        return put_in_folder(server[1] / name, lambda path: f"{server[0]}/{name}/{quote(path)}")

    def test_it_cannot_be_written_or_listed(self, file):
        assert file.parent.children() is None
        with pytest.raises(AccessDenied, match="read-only"):
            file.remove()
