"""Files on any HTTP server."""
