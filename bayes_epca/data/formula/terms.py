"""A formula's terms as a design matrix, and the standard form in which their priors act."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula

from bayes_epca.data.design import Design, independent, standard_slope
from bayes_epca.data.formula.factors import Expression, Factor
from bayes_epca.data.formula.parsing import Term
from bayes_epca.data.table import Table
from bayes_epca.linalg import consecutive
from bayes_epca.terms import Regressors


@dataclass(frozen=True)
class FormulaDesign(Design):
    factors: tuple[Factor, ...] = ()
    #: Each term's factors, as positions among those, and the labels of its columns.
    products: tuple[tuple[int, ...], ...] = ()
    labels: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(
        cls, terms: tuple[Term, ...], table: Table, what: str, constant: bool, weight: np.ndarray
    ) -> "FormulaDesign":
        texts = list(dict.fromkeys(text for term in terms for text in term))
        factors = tuple(Factor.of(text, table, what) for text in texts)
        products = tuple(tuple(map(texts.index, term)) for term in terms)
        design = cls(constant, factors=factors, products=products)
        coded, labels = design._coded(table)
        return dataclasses.replace(
            design, labels=labels, kept=independent(coded, constant, weight, what)
        )

    def _coded(self, table: Table) -> tuple[pd.DataFrame, tuple[tuple[str, ...], ...]]:
        if not self.products:
            return pd.DataFrame(index=range(len(table.rows))), ()
        # formulaic sees only plain names, and decides which contrasts keep the matrix full in rank.
        values = {f"f{at}": factor.values(table) for at, factor in enumerate(self.factors)}
        data = pd.DataFrame(
            {x: y for x, y in values.items() if y.ndim == 1}, range(len(table.rows))
        )
        wide = {x: dict(enumerate(y.T, 1)) for x, y in values.items() if y.ndim > 1}
        names = [":".join(f"f{at}" for at in product) for product in self.products]
        formula = Formula(" + ".join([str(int(self.constant)), *names]), _ordering="none")
        matrix = formula.get_model_matrix(data, context=wide)

        def label(match: re.Match[str]) -> str:
            factor = self.factors[int(match[1])]
            if factor.levels is None:
                return factor.label + (f"[{match[2]}]" if match[2] else "")
            return f"{factor.label}={factor.levels[int(match[2])]}"

        structure = matrix.model_spec.structure[int(self.constant) :]
        labels = tuple(tuple(_COLUMN.sub(label, x) for x in term.columns) for term in structure)
        coded = np.asarray(matrix, dtype=float)[:, int(self.constant) :]
        return pd.DataFrame(coded, columns=[x for own in labels for x in own]), labels

    def of_table(self, table: Table) -> np.ndarray:
        coded = self._coded(table)[0]
        coded = coded.loc[:, ~coded.columns.duplicated()][list(self.kept)].to_numpy(float)
        return np.hstack([np.ones((len(coded), int(self.constant))), coded])

    @property
    def columns(self) -> list[str]:
        return [name for factor in self.factors for name in Expression(factor.text).columns]

    def _kept_terms(self) -> Iterator[tuple[tuple[int, ...], int]]:
        left = set(self.kept)
        for product, labels in zip(self.products, self.labels, strict=True):
            if width := len(left.intersection(labels)):
                yield product, width
            left -= set(labels)

    def spans(self) -> Iterator[tuple[str, tuple[Any, ...] | None, int]]:
        for product, width in self._kept_terms():
            yield ":".join(self.factors[at].label for at in product), None, width

    def standardised(self, table: Table, matrix: np.ndarray, weight: np.ndarray) -> Regressors:
        """As `Design.regressors`, for any term.

        A term is made orthogonal to the terms that it contains, so that no origin or reference
        level changes its prior, and is then made orthonormal in itself. Each combination of its
        factors' levels counts alike, however rare it is.
        """
        share = weight / weight.sum()
        change = np.eye(matrix.shape[1])
        terms = list(self._kept_terms())
        spans = consecutive([int(self.constant), *(width for _, width in terms)])
        for (product, width), at in zip(terms, spans[1:], strict=True):
            codes = [self.factors[x].values(table).codes for x in product if self.factors[x].levels]
            if width > 1 or codes or len(product) > 1:
                cell = np.unique([0 * share, *codes], axis=1, return_inverse=True)[1].ravel()
                root = np.sqrt(share / np.maximum(np.bincount(cell, share)[cell], 1e-300))[:, None]
                within = [
                    x for (own, _), x in zip(terms, spans[1:], strict=True) if {*own} < {*product}
                ]
                inner = change[:, np.r_[spans[0], *within]]
                standard = root * matrix @ change[:, at]
                change[:, at] -= inner @ np.linalg.lstsq(root * matrix @ inner, standard)[0]
                triangle = np.linalg.qr(root * matrix @ change[:, at], mode="r")
                change[:, at] = change[:, at] @ np.linalg.inv(
                    triangle * np.sign(np.diag(triangle))[:, None]
                )
            if self.constant:
                change[0, at] -= share @ matrix @ change[:, at]
            if width == 1 and not codes and len(product) == 1:
                change[:, at.start] = standard_slope(
                    matrix, change[:, : at.stop], share, self.constant
                )
        return Regressors(matrix, np.linalg.inv(change), self.constant, tuple(x for _, x in terms))


_COLUMN = re.compile(r"f(\d+)(?:\[(?:T\.)?(\d+)\])?")
