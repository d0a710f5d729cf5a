import pytest

from support.builders import write_safetensors


@pytest.fixture
def saved(tmp_path):
    """Writes arrays as safetensors under a name, and gives the path."""
    return lambda arrays, name="model.safetensors": write_safetensors(tmp_path / name, arrays)
