"""The block cache of remote files, in memory and on disk."""
