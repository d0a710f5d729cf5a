"""Reads a deflate stream as a blob, with the code that archives use."""

from ...fs._internal import InflatedBlob, check_inflated_metadata

__all__ = ["InflatedBlob", "check_inflated_metadata"]
