"""The posterior by NUTS. `sampler.sample` is the way in."""
