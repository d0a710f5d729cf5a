"""Mounts that are added and removed at run time.

Workers share a journal of changes, one JSON line each, in a folder that only their user can
enter. Each replays it in order before it answers, so they all agree, even one that was restarted.
"""

import json
import os
import secrets
import threading
from collections.abc import Callable
from typing import Any

from ...fs import Registry
from .threads import in_own_thread


class MountChanges:
    def __init__(
        self, registry: Registry, journal: str | None, changed: Callable[[str], object]
    ) -> None:
        """Share changes through `journal`. With None, for one worker, nothing is written."""
        self._registry = registry
        self._journal = journal
        self._changed = changed
        self._lock = threading.RLock()  # Guards _replayed, and makes changes one at a time.
        self._replayed = 0

    async def catch_up(self) -> None:
        if self._journal and os.stat(self._journal).st_size != self._replayed:
            # Mounting can take a moment, to import a backend.
            await in_own_thread(self._replay)

    async def change(self, scheme: str, mount: dict[str, Any] | None) -> bool:
        """Replace the mount `scheme`, or with None remove it. Return whether there was one."""
        return await in_own_thread(lambda: self._change(scheme, mount))

    def _change(self, scheme: str, mount: dict[str, Any] | None) -> bool:
        with self._lock:
            if self._journal is None:
                return self._apply(scheme, mount)
            # Appending puts the changes of all workers in one order. Only then is one tried.
            identity = secrets.token_hex(8)
            with open(self._journal, "ab", buffering=0) as file:
                file.write(json.dumps([identity, scheme, mount]).encode() + b"\n")
            outcome = self._replay()[identity]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _replay(self) -> dict[str, bool | Exception]:
        assert self._journal is not None
        outcomes: dict[str, bool | Exception] = {}
        with self._lock, open(self._journal, "rb") as file:
            file.seek(self._replayed)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                identity, scheme, mount = json.loads(line)
                try:
                    outcomes[identity] = self._apply(scheme, mount)
                except Exception as error:  # It is refused by every worker alike.
                    outcomes[identity] = error
                self._replayed += len(line)
        return outcomes

    def _apply(self, scheme: str, mount: dict[str, Any] | None) -> bool:
        existed = any(each.scheme == scheme for each in self._registry.mounts())
        if mount is None:
            self._registry.unmount(scheme)
        else:
            self._registry._remount(scheme, mount["target"], mount["writable"], mount["options"])
        self._changed(scheme)
        return existed
