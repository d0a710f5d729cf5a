"""Turns an error into a reply."""

from starlette.types import ASGIApp, Receive, Scope, Send

from .._support.logs import Aborted
from .._support.problems import as_problem


class ErrorReplies:
    """Answers an error with its problem document or, if the reply has begun, breaks it off."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            response, notes = as_problem(error, scope).response(scope), scope["ckptlens.notes"]
            if "status" in notes:
                notes.update(status=response.status_code, aborted=True)
                raise Aborted(f"Request {notes['request_id']} failed midway.") from None
            await response(scope, receive, send)
