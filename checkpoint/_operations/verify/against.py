"""Compares a checkpoint's variables with a lock file."""

from ..._documents.results import Skipped
from ..._documents.trust import VariableDigest
from ..._documents.verify import LockComparison, Problem
from ..._model.listing import Listing
from ..._model.rows import TensorSpec
from ..._support.errors import UnsupportedFeature
from ..._support.names import matcher
from ..._views.parameters import recorded_ties
from ..execution.executor import Executor
from ..fingerprint.lock import Lock
from ..fingerprint.values import digests_of


def compare_with_lock(
    executor: Executor, listing: Listing, lock: Lock, include: list[str], exclude: list[str]
) -> tuple[LockComparison, list[Problem], list[Skipped]]:
    """`listing` is what the globs chose. They narrow the lock too, as its own do the listing."""
    listing = listing.select(lock.include, lock.exclude)
    kept, dropped = [*map(matcher, include)], [*map(matcher, exclude)]
    locked = {
        x.name: x
        for x in lock.variables
        if (not kept or any(m(x.name) for m in kept)) and not any(m(x.name) for m in dropped)
    }
    specs = dict(zip(listing.names, listing.specs, strict=True))
    shared = [name for name in specs if name in locked]
    changes = {name: how for name in shared if (how := _change(specs[name], locked[name]))}
    alike = [name for name in shared if name not in changes]
    skipped = [Skipped(x, "The lock has no digest of it.") for x in alike if not locked[x].digest]
    to_read = listing.named([name for name in alike if locked[name].digest])
    matching = 0
    for name, digest in digests_of(executor, to_read, despite_damage=True).items():
        if digest == locked[name].digest:
            matching += 1
        elif isinstance(digest, str):
            changes[name] = "has other values than the lock records"
        else:  # It could be read when the lock was made, so it cannot pass.
            is_damage = not isinstance(digest, UnsupportedFeature)
            changes[name] = "is damaged" if is_damage else f"cannot be read now ({digest})"
    changed = tuple(name for name in shared if name in changes)
    missing = tuple(name for name in locked if name not in specs)
    extra = tuple(name for name in specs if name not in locked)
    problems = [Problem("changed", f"{x!r} {changes[x]}.", x) for x in changed]
    # Some formats save tied weights once, and others under each name.
    twins = {locked[x].digest: x for x in shared if len(locked[x].shape) > 1 and locked[x].digest}
    for name in missing:
        twin = f", where it equals {same!r}" if (same := twins.get(locked[name].digest)) else ""
        problems.append(Problem("missing", f"{name!r} is in the lock only{twin}.", name))
    ties = recorded_ties(listing)
    for name in extra:
        twin = f", and is tied to {ties[name]!r}" if name in ties else ""
        problems.append(Problem("extra", f"{name!r} is not in the lock{twin}.", name))
    comparison = LockComparison(lock.url, lock.digest, matching, changed, missing, extra, lock.view)
    return comparison, problems, skipped


def _change(spec: TensorSpec, locked: VariableDigest) -> str | None:
    now, then = f"{spec.dtype} {list(spec.shape)}", f"{locked.dtype} {list(locked.shape)}"
    return None if now == then else f"is {now}, and the lock has {then}"
