"""fsspec's own abstract tests, on a writable local mount."""

import pytest
from fsspec.tests import abstract

from ckptlens.fs import Registry


class MountFixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, tmp_path_factory):
        registry = Registry()
        registry.mount("models", tmp_path_factory.mktemp("mount"), writable=True, auto_mkdir=True)
        return registry.filesystem("models")

    @pytest.fixture
    def fs_path(self):
        return ""


class TestCopy(abstract.AbstractCopyTests, MountFixtures): ...


class TestGet(abstract.AbstractGetTests, MountFixtures): ...


class TestPut(abstract.AbstractPutTests, MountFixtures): ...


class TestOpen(abstract.AbstractOpenTests, MountFixtures): ...


class TestPipe(abstract.AbstractPipeTests, MountFixtures): ...
