"""The operator's settings. Flags win over the environment, and that over the config file."""

import ipaddress
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from ...checkpoint._support.names import near_names
from ...fs import InvalidArgument
from ...fs._internal import parse_size
from .memory import DEFAULT_MEMORY, DOWNLOAD_BYTES, LEAST_MEMORY, shares_of


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _fits_a_header(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", token.get_secret_value()):
        raise ValueError("must be printable ASCII, without spaces")
    return token


def _is_enough(memory: int) -> int:
    if memory < LEAST_MEMORY:
        raise ValueError(f"must be at least {LEAST_MEMORY >> 20}MiB, with its unit, such as 2GiB")
    return memory


def _following(memory: int) -> dict[str, int]:
    """Return the defaults of the settings that follow from `memory`."""
    shares = shares_of(memory)
    return {
        "max_downloads": shares.downloads // DOWNLOAD_BYTES,
        "open_checkpoints": 256 * max(memory // DEFAULT_MEMORY, 1),
        "open_checkpoint_bytes": shares.checkpoints,
        "reply_cache_bytes": shares.replies,
    }


_USUAL = _following(DEFAULT_MEMORY)

_Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
_Size = Annotated[int, BeforeValidator(parse_size)]
_Token = Annotated[SecretStr, AfterValidator(_fits_a_header)]


class Settings(BaseModel):
    """The service's settings. One that is not given is taken from `CKPTLENS_<NAME>`, if set."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=1)
    token: _Token | None = None
    admin_token: _Token | None = None
    allow_anonymous: bool = False
    allowed_hosts: _Names = ()
    cors_origins: _Names = ()
    memory: Annotated[_Size, AfterValidator(_is_enough)] = DEFAULT_MEMORY
    max_jobs: int = Field(4, ge=1)
    max_downloads: int = Field(_USUAL["max_downloads"], ge=1)
    threads_per_mount: int = Field(16, ge=1)
    timeout_seconds: float = Field(120.0, gt=0)
    revalidate_seconds: float = Field(2.0, ge=0)
    open_checkpoints: int = Field(_USUAL["open_checkpoints"], ge=1)
    open_checkpoint_bytes: _Size = _USUAL["open_checkpoint_bytes"]
    reply_cache_bytes: _Size = _USUAL["reply_cache_bytes"]
    root_path: str = Field("", pattern="^(/[^/?#]+)*$")
    shutdown_seconds: int = Field(20, ge=0)
    log_level: Literal["info", "warning", "error"] = "info"

    def __init__(self, /, **given: Any) -> None:
        try:
            super().__init__(**_from_environment() | given)
        except ValidationError as error:
            # Pydantic's own message would quote the value, which may be a token.
            raise InvalidArgument(_explain(error)) from None

    @model_validator(mode="after")
    def _follow_memory(self) -> Self:
        for name, value in _following(self.memory).items():
            if name not in self.model_fields_set:
                self.__dict__[name] = value
        return self

    @classmethod
    def _layered(cls, config: Mapping[str, Any], flags: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in flags.items() if value is not None}
        return cls(**{**config, **_from_environment(), **given})


def is_loopback(host: str) -> bool:
    """Tell whether a name or an address can only mean this machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _from_environment() -> dict[str, Any]:
    found = {name: os.environ.get(f"CKPTLENS_{name.upper()}") for name in Settings.model_fields}
    # Kubernetes sets CKPTLENS_PORT=tcp://... in every pod beside a service named ckptlens.
    return {name: text for name, text in found.items() if text and not text.startswith("tcp://")}


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    name = str(fault["loc"][0])
    if fault["type"] == "extra_forbidden":
        near = near_names(name, Settings.model_fields, 1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        return f"The service has no setting {name!r}.{hint}"
    cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
    return f"The setting {name} (CKPTLENS_{name.upper()}) is not valid: {cause}."
