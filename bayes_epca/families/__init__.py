"""The likelihoods. Pass one by name, or as an object to set its parameters."""

from bayes_epca.errors import InputError
from bayes_epca.families.base import Family
from bayes_epca.families.binomial import Bernoulli, Binomial
from bayes_epca.families.counts import Poisson
from bayes_epca.families.gaussian import Gaussian

__all__ = ["Bernoulli", "Binomial", "Family", "Gaussian", "Poisson"]

BY_NAME: dict[str, type[Family]] = {
    family.name: family for family in (Gaussian, Bernoulli, Binomial, Poisson)
}


def resolve(family: object) -> Family:
    """The family object for a name or an object."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family.lower() in BY_NAME:
        return BY_NAME[family.lower()]()
    raise InputError(f"Unknown family {family!r}. Choose from {', '.join(BY_NAME)}.")
