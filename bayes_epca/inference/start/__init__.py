"""The first stage of every fit: the null model, the priors, and a spectral starting point."""
