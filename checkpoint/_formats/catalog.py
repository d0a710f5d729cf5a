"""Lists the formats, in the order in which they get to look at a file."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module

from ...fs import InvalidArgument
from .base import Format

# Those that a few leading bytes identify come first; the last ones have no signature to go by.
# Each module has a `FORMAT`, and imports its parser only when a file is opened.
_BUILT_IN = (
    "shard_index",
    "safetensors",
    "pytorch",
    "gguf",
    "numpy",
    "hdf5",
    "dcp",
    "orbax",
    "tensorflow",
    "tflite",
    "flax",
    "onnx",
    "graphdef",
    "openvino",
    "ollama",
    "pipeline",
)
REDIRECTING = ("dcp", "tensorflow", "onnx")
"""Those that have a `redirect`, which is asked about every file. The rest need no import for it."""


def built_in_formats(modules: Iterable[str] = _BUILT_IN) -> Iterator[Format]:
    for module in modules:
        yield import_module(f".{module}", __package__).FORMAT


@cache
def plugin_formats() -> tuple[Format, ...]:
    """Load the formats of installed packages, which takes longer than listing most files."""
    import warnings
    from importlib.metadata import entry_points

    formats = []
    for entry in entry_points(group="ckptlens.formats"):
        try:
            loaded = entry.load()
            plugin = loaded() if isinstance(loaded, type) else loaded
            if not isinstance(plugin, Format) or not isinstance(plugin.name, str):
                raise TypeError("it is not a ckptlens.checkpoint.plugin.Format")
        except Exception as error:
            warnings.warn(f"The format plugin {entry.name!r} is skipped: {error!r}", stacklevel=1)
        else:
            formats.append(plugin)
    return tuple(formats)


def all_formats() -> Iterator[Format]:
    """Yield every format. Plugins come last, and are loaded only if they are reached."""
    yield from built_in_formats()
    yield from plugin_formats()


def format_named(name: str) -> Format:
    for candidate in all_formats():
        if candidate.name == name:
            return candidate
    known = ", ".join(sorted(candidate.name for candidate in all_formats()))
    raise InvalidArgument(f"There is no format called {name!r}. The formats are: {known}.")
