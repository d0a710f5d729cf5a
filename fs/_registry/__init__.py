"""Schemes, mounts and the config file: from a URI to a location."""
