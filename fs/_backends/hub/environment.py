"""Reads the settings that `huggingface_hub` reads. They may change while a process runs."""

import os
from contextlib import suppress

PUBLIC_HUB = "https://huggingface.co"


def default_endpoint() -> str:
    return os.getenv("HF_ENDPOINT") or PUBLIC_HUB


def is_offline() -> bool:
    return _is_on("HF_HUB_OFFLINE")


def cache_folder() -> str:
    named = os.getenv("HF_HUB_CACHE") or os.getenv("HUGGINGFACE_HUB_CACHE")
    return _expanded(named or os.path.join(_home(), "hub"))


def find_token() -> str | None:
    if _is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    if token := os.getenv("HF_TOKEN") or os.getenv("HUGGING_FACE_HUB_TOKEN"):
        return token.strip() or None
    path = _expanded(os.getenv("HF_TOKEN_PATH") or os.path.join(_home(), "token"))
    with suppress(OSError, ValueError), open(path, encoding="utf-8-sig") as file:
        return file.read().strip() or None
    return None


def _home() -> str:
    caches = os.getenv("XDG_CACHE_HOME") or "~/.cache"
    return os.getenv("HF_HOME") or os.path.join(caches, "huggingface")


def _expanded(path: str) -> str:
    return os.path.expandvars(os.path.expanduser(path))


def _is_on(variable: str) -> bool:
    return os.getenv(variable, "").upper() in ("1", "ON", "YES", "TRUE")
