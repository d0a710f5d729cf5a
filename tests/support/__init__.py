"""Servers, builders and other helpers that tests share."""
