"""The REST API and the web page, as an application to run or to embed in another."""

from ._app import create_app
from ._support.settings import Settings

__all__ = ["Settings", "create_app"]
