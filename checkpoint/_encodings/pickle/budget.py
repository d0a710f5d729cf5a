"""Bounds the work that a pickle can cause, in proportion to its size."""

from ....fs import limits

STEP_BYTES = 256
"""The memory that one step may take, which is how steps are held to the expansion limits."""


class Budget:
    """A number of steps for reading and walking one file's pickles, earned by the bytes read."""

    def __init__(self, url: str, stored_bytes: int, free_bytes: int | None = None) -> None:
        """`free_bytes` is what may be spent unearned, if that has to be shared with other files."""
        self.url = url
        self._free_bytes = limits.expansion_bytes if free_bytes is None else free_bytes
        self._stored_bytes = stored_bytes
        self._read = self._spent = 0
        self.kept_bytes = 0
        """How much of the room for metadata the file's earlier objects have taken."""
        self.earn(0)

    def earn(self, nbytes: int) -> None:
        """Add the steps for bytes that are about to be read."""
        self._read += nbytes
        limits.check("header_bytes", self._read, f"{self.url}: the size of its pickles")
        self.justified_bytes = min(self._read, self._stored_bytes)
        """The bytes read so far, or the file's size if they came from decompressing it."""
        memory = max(self._free_bytes, self.justified_bytes * limits.expansion_ratio)
        self._allowed = min(limits.pickle_steps, memory // STEP_BYTES)

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > self._allowed:
            limits.check("pickle_steps", self._spent, f"{self.url}: the number of pickle steps")
            what = f"{self.url}: its pickle"
            limits.check_expansion(self._spent * STEP_BYTES, self.justified_bytes, what)
            fact = f"{what} takes over {self._allowed:,} steps for {self.justified_bytes:,} bytes"
            raise limits.exceeded("expansion_ratio", fact)
