"""Turns quantised weights into floating ones. `view` chooses the scheme, and each has a module."""
