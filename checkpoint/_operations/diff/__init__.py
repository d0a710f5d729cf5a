"""The diff operation."""
