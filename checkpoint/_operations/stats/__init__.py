"""The stats operation."""
