"""The point estimate, which is the mode of the posterior. `mode.fit_mode` is the way in."""
