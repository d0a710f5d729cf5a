"""Storage that fsspec reaches: S3, GCS, Azure, SFTP and plugins."""
