"""The package's exceptions and warnings."""


class InputError(ValueError):
    """The data or an argument cannot be used. The message names the cause and a remedy."""


class ConvergenceWarning(UserWarning):
    """The optimiser or the sampler stopped short. The message says what to try."""


class ModelWarning(UserWarning):
    """The fit is valid, but another model probably suits the data better."""
