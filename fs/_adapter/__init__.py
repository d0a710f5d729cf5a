"""The adapter that shows our mounts to other libraries as fsspec filesystems."""
