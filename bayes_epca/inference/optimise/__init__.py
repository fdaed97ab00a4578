"""The L-BFGS optimiser, run through SVI, that finds both the null model and the mode."""
