"""Joins the listings of a save's ranks into one of whole tensors, which are read piece by piece."""
