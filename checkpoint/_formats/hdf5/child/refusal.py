"""How the child says no. The parent adds the file's name and picks the error class."""

_SIGNS_OF_NO_MEMORY = ("memory allocation failed", "can't allocate", "unable to allocate")


class Refusal(Exception):
    """`kind` is "damaged", "unsupported", or the name of a limit."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


def explain(error: Exception) -> tuple[str, str]:
    """The kind and the detail of whatever h5py raised."""
    if isinstance(error, Refusal):
        return error.kind, str(error)
    if isinstance(error, RecursionError):
        return "nesting", "it is nested too deeply"
    detail = str(error.args[0] if isinstance(error, KeyError) and error.args else error)[:300]
    if isinstance(error, MemoryError) or any(s in detail.lower() for s in _SIGNS_OF_NO_MEMORY):
        return "hdf5_memory_bytes", "h5py ran out of memory"
    return "damaged", detail or type(error).__name__
