"""Saved models and checkpoints, in a format that does not depend on the names of classes."""
