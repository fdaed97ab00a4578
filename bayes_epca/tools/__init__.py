"""The public functions that stand beside the estimators."""
