"""The registry, which finds the location for a URI by its schemes, mounts and config file."""
