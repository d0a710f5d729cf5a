"""Holds pages of a file. The parent gathers them ahead of h5py, and the child caches them."""

PAGE = 4096
MAX_PAGES = 2048
"""The number of pages that the child keeps, and so the most that are worth sending to it."""


def page_numbers(offset: int, length: int) -> range:
    return range(offset // PAGE, (offset + length - 1) // PAGE + 1)


class PageCache(dict[int, bytes]):
    """Pages by their number, oldest first."""

    def add(self, first: int, data: bytes) -> None:
        for number, at in enumerate(range(0, len(data), PAGE), first):
            self[number] = data[at : at + PAGE]

    def lacking(self, offset: int, length: int) -> list[int]:
        return [number for number in page_numbers(offset, length) if number not in self]

    def read(self, offset: int, length: int) -> bytes:
        """Return those bytes, or none if any of their pages is lacking."""
        number, start = divmod(offset, PAGE)
        try:
            if start + length <= PAGE:
                return self[number][start : start + length]
            joined = b"".join([self[number] for number in page_numbers(offset, length)])
        except KeyError:
            return b""
        return joined[start : start + length]
