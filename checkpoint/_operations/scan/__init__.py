"""The scan operation."""
