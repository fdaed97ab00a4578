"""The variational fit. It is a posterior in itself, and it starts the mode and the sampler."""
