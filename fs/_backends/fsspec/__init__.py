"""The backends for storage that fsspec reaches: S3, GCS, Azure, SFTP and plugins."""
