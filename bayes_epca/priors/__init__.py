"""The prior on each term of the predictor. One description serves every method of fitting."""
