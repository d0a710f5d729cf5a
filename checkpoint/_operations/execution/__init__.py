"""Spreads an operation over rows and chunks, on threads or on a Dask cluster."""
