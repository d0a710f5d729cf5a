"""The shapes of the documents, for OpenAPI. Replies are not passed through them; tests are."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

_Next = Annotated[str | None, Field(description="The path and query of the next page, if any.")]
_Format = Annotated[str | None, Field(description="Set for a checkpoint, going by names alone.")]


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"additionalProperties": True})


class ProblemDocument(_Document):
    """An error, as RFC 9457 describes."""

    type: str
    title: str
    status: int
    code: str = Field(description="Stable, unlike the wording of `detail`.")
    detail: str
    request_id: str
    near_names: list[str] = Field([], description="With `unknown_variable`.")


class DTypeTotals(_Document):
    dtype: str
    variables: int
    parameters: int
    nbytes: int


class CheckpointSummary(_Document):
    uri: str
    format: str
    files: list[str]
    variables: int
    parameters: int
    nbytes: int
    dtypes: list[DTypeTotals]
    notes: list[str]
    metadata: dict[str, Any] = Field(description="Long lists are only described: see /metadata.")


class MetadataEntry(_Document):
    key: str
    value: Any


class VariableEntry(_Document):
    name: str
    shape: list[int]
    dtype: str
    nbytes: int


class VariablePage(_Document):
    total: int = Field(description="How many variables match, on all pages.")
    next: _Next
    variables: list[VariableEntry]


class Tensor(_Document):
    name: str
    shape: list[int] = Field(description="That of the slice.")
    dtype: str
    values: Any = Field(
        description='Nested lists. Non-finite numbers are "NaN", "Infinity" and "-Infinity", '
        "and complex ones [real, imaginary]."
    )


class FolderEntry(_Document):
    name: str
    uri: str
    is_folder: bool
    size: int
    modified: float | None = Field(description="Seconds since the epoch, where storage tells.")
    format: _Format


class FolderPage(_Document):
    uri: str
    parent: str | None
    format: _Format
    total: int
    next: _Next
    entries: list[FolderEntry]


class Mount(_Document):
    """What lies behind a mount is never told."""

    scheme: str
    uri: str
    backend: str = Field(description="The kind of storage, such as `file` or `s3`.")
    writable: bool = Field(description="For other users of the registry. The service never writes.")


class Mounts(_Document):
    mounts: list[Mount]


class NewMount(BaseModel):
    model_config = ConfigDict(extra="forbid")

    target: str = Field(min_length=1, description="A URL, a folder, or part of another mount.")
    writable: bool = False
    options: dict[str, Any] = Field({}, description="For the backend, such as credentials.")


class Health(_Document):
    status: Literal["ok"]
    version: str
