"""The estimators. NumPy and pandas go in and come out, and input is checked here."""
