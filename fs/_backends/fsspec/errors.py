"""Turns whatever an fsspec backend raises into one of our errors, with no secret in its text."""

import errno
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ..._support.errors import (
    AccessDenied,
    AlreadyExists,
    CkptlensError,
    FileChanged,
    InvalidArgument,
    StorageError,
    file_changed,
    local_error,
)
from ..._support.retry import TransientError
from ..._support.text import printable

_NO_CREDENTIALS = {
    "NoCredentialsError",
    "PartialCredentialsError",
    "DefaultCredentialsError",
    "ClientAuthenticationError",
    "AuthenticationException",
}
_CONNECTION_FAULTS = {
    "ConnectionError",  # The built-in one, and those of botocore and requests.
    "TimeoutError",
    "EOFError",
    "ClientConnectionError",
    "ClientPayloadError",
    "HTTPClientError",
    "IncompleteReadError",
    "ServiceRequestError",
    "ServiceResponseError",
    "NoValidConnectionsError",
    "SSHException",
}
_PLAIN_ERRNOS = (errno.ENOTEMPTY, errno.EROFS, errno.ELOOP, errno.ENAMETOOLONG)
_UNKNOWN_OPTION = (
    r"(?:__init__|create_client|connect)\(\) got an unexpected keyword argument ('\w+')"
)
_MAX_DETAIL = 300


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is None:
            return
        yield error
        error = error.__cause__


def _reply(error: BaseException) -> tuple[int, str]:
    """Return the HTTP status and the service's name for the fault, as far as the error tells."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return status, str(response.get("Error", {}).get("Code", ""))
        for name in ("status_code", "status", "code"):
            if isinstance(status := getattr(cause, name, None), int) and 400 <= status < 600:
                code = getattr(cause, "error_code", None)
                return status, str(getattr(code, "value", code) or "")
        if str(cause).startswith("Forbidden"):  # All that gcsfs leaves of a 403.
            return 403, ""
    return 0, ""


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        yield text
        yield from re.findall(r"[= ]([^;& ]+)", text)  # Connection strings, tokens, headers.


def _scrubbed(error: BaseException, options: Mapping[str, object]) -> str:
    text = re.sub(r"\?\S*=\S*|(?<=://)[^/\s]*@", "", str(error))
    text = re.sub(
        r"(?i)\b(bearer|basic|\w*(?:token|secret|password|key|sig)\w*[=:]) ?\S+", r"\1 ***", text
    )
    for secret in sorted(set(_texts(options)), key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "***")
    return printable(text[:_MAX_DETAIL]).rstrip(".")


def our_error(
    error: Exception, url: str, options: Mapping[str, object] | None, retries: int | None = None
) -> CkptlensError:
    """Return our error for one that a backend raised.

    The values of `options` are scrubbed from the backend's own words. None drops those words.
    """
    status, code = _reply(error)
    kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    reason = f"HTTP {status}" if status else type(error).__name__
    if re.fullmatch(r"[A-Za-z]{1,64}", code):
        reason += f" {code}"
    if options is not None:
        with suppress(Exception):  # Even __str__ is the plugin's code.
            reason = f"{reason}: {_scrubbed(error, options)}".rstrip(": ")

    if isinstance(error, TypeError) and (option := re.search(_UNKNOWN_OPTION, str(error))):
        return InvalidArgument(f"{url}: the backend has no option {option[1]}.")
    if "ParamValidationError" in kinds:
        return InvalidArgument(f"{url}: is not a valid bucket and key.")
    if status in (401, 403) or kinds & _NO_CREDENTIALS or isinstance(error, PermissionError):
        return AccessDenied(f"{url}: access denied ({reason}). Check the credentials.")
    if status in (408, 429) or (status >= 500 and status != 501):
        return TransientError(f"{url}: storage failed ({reason}).", max_retries=retries)
    if "EndpointConnectionError" in kinds:  # botocore has been trying for many seconds.
        return StorageError(
            f"{url}: cannot connect ({reason}). Check the endpoint and the network."
        )
    if kinds & _CONNECTION_FAULTS:
        timed_out = any("Timeout" in kind for kind in kinds)
        message = f"{url}: the connection {'timed out' if timed_out else 'failed'} ({reason})."
        return TransientError(message, max_retries=1 if timed_out else retries, timed_out=timed_out)
    if isinstance(error, FileExistsError):
        return AlreadyExists(f"{url}: already exists.")
    if status in (412, 416):
        return file_changed(url)
    if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError) or (
        isinstance(error, OSError) and error.errno in _PLAIN_ERRNOS
    ):
        return local_error(error, url)
    if status == 404:
        return local_error(FileNotFoundError(), url)
    if isinstance(error, FileChanged):  # A plugin may raise our own errors.
        return file_changed(url)
    kind = InvalidArgument if isinstance(error, InvalidArgument) else StorageError
    return kind(f"{url}: storage failed ({reason}).")
