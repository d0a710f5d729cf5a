"""The backend for files on any HTTP server."""
