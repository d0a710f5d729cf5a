"""Finds the fsspec class for a scheme: ours, one that was registered, or a package's."""

from importlib import import_module
from typing import Any

from .._paths.addresses import KeyMapper, redact, split_scheme
from .._paths.root import RootSpec
from .._support.errors import InvalidArgument, UnknownScheme
from .._support.text import printable
from .schemes import BUNDLED, OWN


def fsspec_schemes(other_than: object = None) -> set[str]:
    """Return the schemes that fsspec knows, less those that the class `other_than` serves."""
    from fsspec.registry import known_implementations, registry

    name = f"{getattr(other_than, '__module__', '')}.{getattr(other_than, '__name__', '')}"
    known = {
        s for s, entry in known_implementations.items() if entry["class"].replace(":", ".") != name
    }
    return {
        scheme for scheme in (*known, *registry) if registry.get(scheme, known) is not other_than
    }


def check_filesystem(scheme: str, filesystem: object) -> None:
    from fsspec import AbstractFileSystem

    if not (isinstance(filesystem, type) and issubclass(filesystem, AbstractFileSystem)):
        raise InvalidArgument(
            f"{scheme}://: a filesystem must be a subclass of fsspec.AbstractFileSystem, "
            "and the class itself, not an instance."
        )


def filesystem_class(scheme: str) -> Any:
    """Return the class for a scheme that was not registered with us, or None if it has none."""
    if scheme in BUNDLED:  # Named outright, since any entry point can take over fsspec's table.
        module, name, extra = BUNDLED[scheme]
        try:
            return getattr(import_module(module), name)
        except ModuleNotFoundError:
            raise not_installed(scheme, extra) from None
        except Exception as error:
            raise _broken(scheme, error) from None
    if scheme not in fsspec_schemes():
        return None
    import fsspec

    try:
        found = fsspec.get_filesystem_class(scheme)
        check_filesystem(scheme, found)
    except Exception as error:
        raise _broken(scheme, error) from None
    return found


def backend_for(filesystem: type) -> tuple[type, Any]:
    """Return our backend for an fsspec class, and the class that it is to drive."""
    from .._backends.fsspec.backend import GenericBackend
    from .._backends.fsspec.object_store import AzureBackend, ObjectStoreBackend
    from .._backends.fsspec.s3 import S3Backend

    if filesystem.__module__ == "fsspec.implementations.sftp":
        from .._backends.fsspec.sftp import CheckedSFTPFileSystem, SftpBackend

        return SftpBackend, CheckedSFTPFileSystem
    if filesystem.__module__ == "s3fs.core":  # A subclass may have changed how reads work.
        return S3Backend, filesystem
    if filesystem.__module__.partition(".")[0] == "gcsfs":
        from .._backends.fsspec.gcs import GcsBackend

        return GcsBackend, filesystem
    packages = {kind.__module__.partition(".")[0] for kind in filesystem.__mro__}
    if "adlfs" in packages:
        return AzureBackend, filesystem
    return ObjectStoreBackend if packages & {"s3fs", "gcsfs"} else GenericBackend, filesystem


def parse_target(spec: RootSpec, filesystem: Any) -> tuple[KeyMapper, dict[str, Any]]:
    """Have an fsspec class split a target into its path and the options that its URL holds."""
    from .._backends.fsspec.client import unreachable_name

    scheme, rest = split_scheme(spec.target)
    url = f"{spec.mount}://" if spec.mount else redact(spec.target)
    # A class that was registered under a name of the user's choice knows only its own.
    protocols = (
        [filesystem.protocol] if isinstance(filesystem.protocol, str) else filesystem.protocol
    )
    spelled = f"{scheme if scheme in protocols else protocols[0]}://{rest}"
    try:
        from_url = filesystem._get_kwargs_from_urls(spelled)
        key = filesystem._strip_protocol(spelled) or filesystem._strip_protocol(f"{spelled}/")
        # A subclass with a scheme of its own may inherit a method that strips only the old one.
        if key.rstrip("/") == spelled.rstrip("/"):
            key = filesystem._strip_protocol(rest) or filesystem.root_marker
    except Exception as error:
        raise InvalidArgument(f"{url}: is not a valid URL ({type(error).__name__}).") from None
    for mark in "#\t\r\n":
        if key.count(mark) < rest.partition("/")[2].count(mark):
            raise unreachable_name(url, mark)
    names_host = bool(from_url.keys() - {"version_aware"})
    return KeyMapper(spec.target, key, names_host=names_host), from_url


def not_installed(scheme: str, extra: str) -> UnknownScheme:
    return UnknownScheme(
        f"{scheme}:// needs a backend that is not installed. "
        f"Install the {extra} extra: pip install 'ckptlens[{extra}]'"
    )


def _broken(scheme: str, error: BaseException) -> UnknownScheme:
    # fsspec wraps an ImportError in one that holds advice. Both are worth reading.
    causes = [f"{type(e).__name__}: {e}" for e in (error, error.__cause__) if e is not None]
    return UnknownScheme(
        f"{scheme}://: its backend could not be loaded. {printable(' - '.join(causes))}"
    )


def installed_plugins() -> list[tuple[str, str, str | None]]:
    """Return the scheme, package and problem, if any, of each `fsspec.specs` entry point."""
    from importlib.metadata import entry_points

    bundled = {module for module, _, _ in BUNDLED.values()}
    found = []
    for entry in entry_points(group="fsspec.specs"):
        package = entry.dist.name if entry.dist else entry.value
        if (
            entry.value.partition(":")[0].partition(".")[0] in bundled
            or package == "huggingface_hub"
        ):
            continue
        problem = None
        try:
            if entry.name in OWN or entry.name in BUNDLED:
                problem = f"The scheme {entry.name}:// is taken, so this plugin is not used."
            else:
                filesystem_class(entry.name)
        except UnknownScheme as error:
            problem = str(error)
        found.append((entry.name, package, problem))
    return sorted(found, key=lambda plugin: plugin[:2])
