"""What outlives a request: open checkpoints, cached replies, threads, mounts and metrics."""
