"""Computes and checks CRCs, with the code that archives use."""

from ...fs._internal import Algorithm, ChecksummedBlob, crc

__all__ = ["Algorithm", "ChecksummedBlob", "crc"]
