"""What is refused, and what is warned of, before and after a fit."""
