"""The mathematics: the problem, its objective, the prior and the NumPyro models."""
