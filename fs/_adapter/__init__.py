"""Our mounts as fsspec filesystems, for other libraries."""
