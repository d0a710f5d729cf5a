"""The root of the locations inside an archive."""

from collections.abc import Callable

from .._backends.archive.backend import ArchiveBackend
from .addresses import Parts, PathMapper
from .root import Answer, Root


class _MemberMapper(PathMapper):
    def __init__(self, parts: Parts, url: str) -> None:
        self.parts = parts
        self._url = url.removesuffix("/") if not url.endswith("://") else url[:-1]

    def path(self, parts: Parts) -> str:
        return "/".join(parts[len(self.parts) :])

    def url(self, parts: Parts) -> str:
        return f"{self._url}/{self.path(parts)}"


class ArchiveRoot(Root):
    """The inside of the archive that has `parts` and `url` under `outer`.

    Its locations' names go on from the archive's own, and it keeps the outer root's spec. So one
    that is sent to another process arrives as the path that leads into the archive.
    """

    backend: ArchiveBackend

    def __init__(self, outer: Root, parts: Parts, url: str, backend: ArchiveBackend) -> None:
        super().__init__(outer.spec, backend, _MemberMapper(parts, url), outer._metadata)
        self.outer = outer
        self.start, self.mount_depth = parts, len(parts)

    def url(self, parts: Parts) -> str:
        return self.mapper.url(parts)

    def cached(self, question: Callable[[str, str], Answer], path: str, url: str) -> Answer:
        return question(path, url)

    def is_plain(self, name: str) -> bool:
        return name != ".." and "/" not in name

    def real_path_inside(self, parts: Parts, url: str) -> None:
        return None  # The backend keeps links inside.
