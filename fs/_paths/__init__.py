"""Locations, and what can be done to them: listing, globbing, writing and copying."""
