"""Scores for new rows, with the columns' parameters held at a fit's values."""
