"""Looks inside checkpoints."""
