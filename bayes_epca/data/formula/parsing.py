"""From a formula's text to its terms. formulaic does the algebra, but has no group terms."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from bayes_epca.errors import InputError

#: Each `*` can double the number of terms, and a power multiplies it.
MOST_PRODUCTS, HIGHEST_POWER = 12, 3

#: The expressions of the factors that are multiplied together.
Term = tuple[str, ...]


class GroupTerm(NamedTuple):
    by: tuple[str, ...]  # the columns whose combinations are the groups
    intercept: bool
    slopes: tuple[Term, ...]


class Parsed(NamedTuple):
    terms: tuple[Term, ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    intercept: bool = True


def parse(formula: Any, what: str) -> Parsed:
    if formula is None:
        return Parsed()
    if not isinstance(formula, str):
        raise InputError(f"{what} must be text, such as 'pH + (1 | site)', not {formula!r}.")
    try:
        rest, brackets = _split(formula.strip().removeprefix("~"))
        groups = [group for inside in brackets for group in _group_terms(*inside)]
        terms, intercept = _terms(rest)
    except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"{what} {formula!r} cannot be read: {reason}.") from error
    return Parsed(terms, tuple(groups), intercept)


def _split(text: str) -> tuple[str, list[tuple[str, str]]]:
    """The text with its `(… | …)` terms taken out, and the two sides of each."""
    rest, brackets, depth, start, bar, done = "", [], 0, 0, None, 0
    for token in tokenize(text):
        kind, at = token.kind and token.kind.value, token.source_start or 0
        if kind == "operator" and "~" in token.token:
            raise ValueError("the table is the response, so give only what comes after the ~")
        if kind == "operator" and "|" in token.token:
            if depth != 1 or bar is not None:
                raise ValueError(
                    "a group term needs its own brackets and one bar, as in (1 | site)"
                )
            bar = text.index("|", at)
        if kind != "context":
            continue
        start = start if depth else at
        depth += 1 if token.token in "([" else -1
        if not depth and bar is not None:
            before, after = text[:start].rstrip(), text[at + 1 :].lstrip()
            if before[-1:] not in ("", "+") or after[:1] not in ("", "+", "-"):
                raise ValueError("a group term can only be added, as in pH + (1 | site)")
            brackets.append((text[start + 1 : bar], text[bar:at].lstrip("|")))
            rest, done, bar = rest + text[done:start].rstrip().removesuffix("+"), at + 1, None
    return rest + text[done:], brackets


def _terms(text: str) -> tuple[tuple[Term, ...], bool]:
    tokens = list(tokenize(text))
    operators = [
        (x.token, y.token) for x, y in itertools.pairwise(tokens) if x.kind == x.Kind.OPERATOR
    ]
    powers = [after for operator, after in operators if operator in ("**", "^")]
    if not all(x.isdecimal() and int(x) <= HIGHEST_POWER for x in powers) or len(powers) > 2:
        raise ValueError(f"the power of a sum of terms must be a number up to {HIGHEST_POWER}")
    if single := [
        x.token for x, y in itertools.pairwise(tokens) if y.token in ("**", "^") and x.token != ")"
    ]:
        raise ValueError(
            f"a power of {single[0]} is written I({single[0]}^2) or poly({single[0]}, 2)"
        )
    if sum(operator == "*" for operator, _ in operators) > MOST_PRODUCTS:
        raise ValueError(f"it has over {MOST_PRODUCTS} products. Write out the terms that you need")
    formula = Formula(text)
    if not isinstance(formula, SimpleFormula):
        raise ValueError("it has several parts")
    terms = [tuple(factor.expr for factor in term.factors) for term in formula]
    # A name that needed backticks keeps them, so that it is not taken for arithmetic.
    names = {x.expr for term in formula for x in term.factors if x.eval_method.value == "lookup"}
    quoted = (
        tuple(f"`{x}`" if x in names else x for x in term) for term in terms if term != ("1",)
    )
    return tuple(quoted), ("1",) in terms


def _group_terms(left: str, right: str) -> Iterator[GroupTerm]:
    (slopes, intercept), groupings = _terms(left), _terms(right)[0]
    if not groupings or not all(x.startswith("`") for by in groupings for x in by):
        raise ValueError("after the bar come the names of columns, as in (1 | region / site)")
    return (GroupTerm(tuple(x.strip("`") for x in by), intercept, slopes) for by in groupings)
