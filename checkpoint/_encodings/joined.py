"""Joins blobs end to end, with the code that archives use."""

from ...fs._internal import JoinedBlob

__all__ = ["JoinedBlob"]
