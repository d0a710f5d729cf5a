import os
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Tests see none of the user's settings, credentials or Hub cache, and no client looks for a cloud's
# metadata server. Child processes inherit this.
for name in list(os.environ):
    is_hubs = name.startswith(("HF_", "HUGGING")) and not name.endswith(("_TIMEOUT", "_XET"))
    if is_hubs or name.upper().startswith(
        ("CKPTLENS_", "AWS_", "AZURE_", "GOOGLE_", "PROMETHEUS_")
    ):
        del os.environ[name]
_home = tempfile.TemporaryDirectory(prefix="ckptlens-tests-")
os.environ.update(
    XDG_CONFIG_HOME=f"{_home.name}/config",
    XDG_CACHE_HOME=f"{_home.name}/cache",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    JAX_PLATFORMS="cpu",
)

# A shell's background jobs ignore Ctrl-C, and so would the processes that tests send it to.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def no_safety_net(monkeypatch):
    """Lets a TypeError or the like escape, where users would be told that the file is corrupt."""
    monkeypatch.setattr("ckptlens.checkpoint._support.errors._LIKELY_BUGS", ())
