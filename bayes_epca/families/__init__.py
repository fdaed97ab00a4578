"""The likelihoods. Pass one by name, or as an object to set its parameters."""

from bayes_epca.errors import InputError
from bayes_epca.families.binomial import Bernoulli, Binomial
from bayes_epca.families.counts import NegativeBinomial, Poisson
from bayes_epca.families.custom import from_conjugate, from_divergence, from_log_partition
from bayes_epca.families.exponential import Family
from bayes_epca.families.gaussian import Gaussian
from bayes_epca.families.likelihood import Likelihood
from bayes_epca.families.ordinal import Ordinal
from bayes_epca.families.positive import Gamma, InverseGaussian, Pareto, Weibull
from bayes_epca.families.proportions import Beta, ContinuousBernoulli
from bayes_epca.families.softmax import Categorical, Multinomial

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "ContinuousBernoulli", "Family", "Gamma",
    "Gaussian", "InverseGaussian", "Likelihood", "Multinomial", "NegativeBinomial", "Ordinal",
    "Pareto", "Poisson", "Weibull", "from_conjugate", "from_divergence", "from_log_partition",
]  # fmt: skip

BY_NAME: dict[str, type[Likelihood]] = {
    family.name: family
    for family in (
        Gaussian, Bernoulli, Binomial, Poisson, NegativeBinomial, Gamma, ContinuousBernoulli,
        Pareto, Weibull, InverseGaussian, Beta, Ordinal, Categorical, Multinomial,
    )
}  # fmt: skip


def resolve(family: object) -> Likelihood:
    """The family object for a name or an object."""
    if isinstance(family, Likelihood):
        return family
    if family is None:
        return Gaussian()
    name = family.lower().replace("-", "_").replace(" ", "_") if isinstance(family, str) else None
    if name in BY_NAME:
        return BY_NAME[name]()
    raise InputError(f"Unknown family {family!r}. Choose from {', '.join(BY_NAME)}.")
