"""The built-in schemes, and the errors for a scheme that is unknown or taken."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._paths.addresses import redact, split_scheme
from .._support.errors import InvalidArgument, UnknownScheme

LOCAL = ("", "file", "local")
WEB = ("http", "https")
OWN = (*LOCAL, *WEB, "hf")
BUNDLED = {
    **dict.fromkeys(["s3", "s3a"], ("s3fs", "S3FileSystem", "s3")),
    **dict.fromkeys(["gs", "gcs"], ("gcsfs", "GCSFileSystem", "gcs")),
    **dict.fromkeys(["az", "abfs", "abfss"], ("adlfs", "AzureBlobFileSystem", "azure")),
    **dict.fromkeys(["sftp", "ssh"], ("fsspec.implementations.sftp", "SFTPFileSystem", "sftp")),
}
"""The module and class behind each scheme that one of our extras installs, and that extra."""
RESERVED = frozenset([*OWN, *BUNDLED, "memory", "ftp", "hdfs", "smb", "zip", "tar"]) - {""}
"""The names that no mount may have. fsspec's rarer names, such as `data`, are allowed."""
MOUNT_OPTIONS = ("auto_mkdir", "follow_symlinks")
"""Options that mean the same on all storage, and that no backend sees."""


def scheme_name(text: str) -> str:
    return text.lower().removesuffix("://")


def taken(scheme: str) -> InvalidArgument:
    return InvalidArgument(f"The scheme {scheme}:// is taken. Choose another name.")


def did_you_mean(word: str, known: Iterable[str], suffix: str = "") -> str:
    from difflib import get_close_matches

    near = get_close_matches(word, sorted(known), 1)
    return f" Did you mean {near[0]}{suffix}?" if near else ""


def unknown_scheme(uri: str, known: Iterable[str], lead: str) -> UnknownScheme:
    scheme, names = split_scheme(uri)[0], sorted(known)
    return UnknownScheme(
        f"{redact(uri)}: unknown scheme {scheme!r}.{did_you_mean(scheme, names, '://')} "
        f"{lead}: {', '.join(f'{name}://' for name in names) or 'none'}."
    )


def snapshot(value: Any) -> Any:
    """Copy nested options, so that the caller's later edits cannot reach them."""
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    return [snapshot(item) for item in value] if isinstance(value, list) else value
