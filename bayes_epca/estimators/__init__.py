"""The scikit-learn estimators, which check a user's input, run a fit, and hold its result."""
