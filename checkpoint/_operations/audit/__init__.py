"""The audit operation."""
