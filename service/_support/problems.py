"""Turns every failure into an RFC 9457 problem document, with a `code` that programs rely on."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from ... import checkpoint, fs
from ...checkpoint._model.metadata import to_json
from .replies import encode_json
from .schema import Document

MEDIA_TYPE = "application/problem+json"

# An error has the status of its nearest ancestor here. What is left is the file's fault.
_STATUSES: dict[type, int] = {
    fs.InvalidArgument: 400,
    fs.FailedPrecondition: 400,
    fs.AccessDenied: 403,
    fs.NotFound: 404,
    fs.UnknownScheme: 404,
    checkpoint.UnknownVariable: 404,
    fs.AlreadyExists: 409,
    fs.StorageError: 502,
    fs.CkptlensError: 422,
}


class ProblemDocument(Document):
    """An error, as RFC 9457 describes."""

    type: str
    title: str
    status: int
    code: str = Field(description="Stable, unlike the wording of `detail`.")
    detail: str
    request_id: str
    near_names: list[str] = Field([], description="With `unknown_variable`.")
    notes: list[str] = Field([], description="With `incomplete`.")


class Problem(Exception):
    """A failure that is ready to be told to the client."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        headers: Mapping[str, str] | None = None,
        **extensions: Any,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self._headers = headers
        self._extensions = extensions

    def document(self, scope: Scope) -> dict[str, Any]:
        """Return the problem document, and note its code for the request's line in the log."""
        notes = scope["ckptlens.notes"]
        notes["code"] = self.code
        if self.status >= 500:
            notes["detail"] = str(self)
        return ProblemDocument(
            type="about:blank",
            title=HTTPStatus(self.status).phrase,
            status=self.status,
            code=self.code,
            detail=str(self),
            request_id=notes["request_id"],
            **self._extensions,
        ).model_dump(exclude_unset=True)

    def response(self, scope: Scope) -> Response:
        return Response(encode_json(self.document(scope)), self.status, self._headers, MEDIA_TYPE)


def busy(detail: str) -> Problem:
    return Problem(503, "busy", f"{detail} Try again shortly.", {"Retry-After": "1"})


def timed_out(detail: str) -> Problem:
    return Problem(504, "storage_timeout", detail)


def drop_tracebacks(error: BaseException) -> None:
    """Free an error's frames, which hold arrays. After a future, they are in a cycle with it."""
    link: BaseException | None = error
    while link is not None and link.__traceback__ is not None:
        link.__traceback__, link = None, link.__cause__ or link.__context__


def as_problem(error: BaseException, scope: Scope) -> Problem:
    if isinstance(error, Problem | fs.CkptlensError):
        drop_tracebacks(error)
    if isinstance(error, Problem):
        return error
    if isinstance(error, fs.CkptlensError):
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        if isinstance(error, TimeoutError):
            return timed_out(str(error))
        if isinstance(error, checkpoint.UnknownVariable):
            return Problem(status, error.code, str(error), near_names=error.near_names)
        if isinstance(error, checkpoint.Incomplete):
            return Problem(status, error.code, str(error), notes=to_json(error.notes))
        return Problem(status, error.code, str(error))
    if isinstance(error, RequestValidationError):
        # Values are left out, since a mount's options hold secrets.
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors())
        return Problem(400, fs.InvalidArgument.code, " ".join(faults))
    if isinstance(error, HTTPException):
        return _routing_problem(error)
    scope["ckptlens.notes"]["error"] = error
    detail = "ckptlens failed unexpectedly. Its log has more under this request's id."
    return Problem(500, "internal_error", detail)


def _routing_problem(error: HTTPException) -> Problem:
    if error.status_code == 404:
        return Problem(404, "unknown_route", "There is no such route. /docs lists them.")
    if error.status_code == 405:
        detail = "The route does not take this method."
        return Problem(405, "method_not_allowed", detail, error.headers)
    return Problem(error.status_code, fs.InvalidArgument.code, error.detail, error.headers)
