"""Runs a grid of methods, on one machine or on a Dask cluster."""
