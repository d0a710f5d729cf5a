"""Byte encodings that several formats share."""
