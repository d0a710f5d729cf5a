"""Two fixtures are all it takes to run ckptlens's contract on a filesystem."""

import pytest
from ckptlens_vault import VaultFileSystem

from ckptlens.fs import Registry
from ckptlens.fs.testing import FilesystemContract


class TestVault(FilesystemContract):
    @pytest.fixture
    def registry(self, tmp_path):
        registry = Registry()
        registry.mount("models", "vault://prod", writable=True, database=str(tmp_path / "vault.db"))
        return registry

    @pytest.fixture
    def put(self, tmp_path):
        def put(name, data):
            VaultFileSystem(str(tmp_path / "vault.db")).pipe_file(f"prod/{name}", data)
            return f"models://{name}"

        return put
