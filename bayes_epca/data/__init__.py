"""From a user's table to a checked problem."""
