"""Fitting and sampling. Nothing here knows a family by name, a DataFrame or a file."""
