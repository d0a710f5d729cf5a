"""Turns an exception in the child into a reply. The parent picks the error class from it."""

_SIGNS_OF_NO_MEMORY = ("memory allocation failed", "can't allocate", "unable to allocate")


class Refusal(Exception):
    """A reason not to answer. `kind` is "damaged", "unsupported", or the name of a limit."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


def explain(error: Exception) -> tuple[str, str]:
    """Return the kind and the detail of an error. The kind is "bug" if our own code failed."""
    if isinstance(error, Refusal):
        return error.kind, str(error)
    if isinstance(error, RecursionError):
        return "nesting", "it is nested too deeply"
    detail = str(error.args[0] if isinstance(error, KeyError) and error.args else error)[:300]
    if isinstance(error, MemoryError) or any(s in detail.lower() for s in _SIGNS_OF_NO_MEMORY):
        return "hdf5_memory_bytes", "h5py ran out of memory"
    # h5py reports damage as KeyError, TypeError and ValueError too, so the class says nothing.
    # What counts is whose code ran last, h5py's or ours.
    our_line, step = None, error.__traceback__
    while step:
        package, _, module = step.tb_frame.f_globals.get("__name__", "").partition(".")
        if package in (__package__, "h5py"):
            our_line = None if package == "h5py" else f"{module}.py:{step.tb_lineno}"
        step = step.tb_next
    if our_line:
        return "bug", f"{type(error).__name__} at {our_line}: {detail}"
    return "damaged", detail or type(error).__name__
