"""From a table and its side inputs to a problem, at fit time and again for new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca._jax import optional
from bayes_epca.core import Block, Problem
from bayes_epca.data import offsets
from bayes_epca.data.design import Design, infer_design
from bayes_epca.data.inputs import is_anndata, side_input
from bayes_epca.data.schema import Group, Schema, check_support, infer_schema
from bayes_epca.data.sparse import SparseTable
from bayes_epca.data.sparse_blocks import sparse_cells, with_statistics
from bayes_epca.data.study import Formulas, Study, infer_study
from bayes_epca.data.table import Table, cell_array, check_dense, matched, some
from bayes_epca.data.tree import tree_root
from bayes_epca.errors import InputError
from bayes_epca.families import Likelihood
from bayes_epca.terms import Terms
from bayes_epca.wording import option, routing


@dataclass(frozen=True)
class RowMetadata:
    """The inputs that go with a table's rows."""

    sample_weight: Any = None
    cell_weight: Any = None
    offset: Any = None
    row_covariates: Any = None
    trials: Any = None

    @classmethod
    def of(cls, X: Any, given: dict[str, Any], formulas: bool = False) -> "RowMetadata":
        """From keywords, with any names of an AnnData's `obs` columns replaced by their values.

        `formulas` read an AnnData's `obs` if they are given no covariates.
        """
        if formulas and is_anndata(X) and given.get("row_covariates") is None:
            given = given | {"row_covariates": X.obs}
        if unknown := given.keys() - (known := vars(cls()).keys()):
            raise InputError(
                f"This takes no {some(sorted(unknown))}. The inputs for rows are {some(known)}."
            )
        return cls(**{name: side_input(X, "obs", side) for name, side in given.items()})


@dataclass(frozen=True)
class Encoding:
    """What a fit remembers of its inputs."""

    schema: Schema
    rows: pd.Index
    row_design: Design
    column_design: Design
    #: For each group, (n, 1) row sums if `Multinomial(total=…)` rescaled its cells, or None.
    row_sums: tuple[Any, ...]
    #: Whether the table came with an index for its rows.
    named_rows: bool = False
    study: Study | None = optional()  # if the user named the covariates' terms


def weights(table: Table, metadata: RowMetadata) -> tuple[np.ndarray, np.ndarray | None]:
    """Row weights (n,), and cell weights (n or 1, d or 1) or None."""
    n = len(table.rows)
    found = []
    for keyword in ("sample_weight", "cell_weight"):
        given, name = getattr(metadata, keyword), option(keyword)
        values = None if given is None else cell_array(given, table, name)
        if values is not None and (values < 0).any():
            cell = table.cell(*np.argwhere(values < 0)[0])
            raise InputError(f"{name} is negative at {cell}. Weights must be 0 or more.")
        if values is not None and not values.any():
            raise InputError(f"{name} is zero everywhere. At least one weight must be above zero.")
        found.append(values)
    by_row, by_cell = found
    if by_row is not None and by_row.shape[1] > 1:
        raise InputError("sample_weight takes one weight for each row. Use cell_weight for cells.")
    rows = np.ones(n) if by_row is None else np.broadcast_to(by_row[:, 0], n).copy()
    return rows, by_cell


def encode_table(
    table: Table,
    metadata: RowMetadata,
    column_covariates: Any,
    *,
    family: Any,
    standardize: bool,
    intercept: bool,
    row_effect: bool,
    mu0: Any,
    formulas: Formulas,
    column_tree: Any = None,
) -> tuple[Encoding, Problem]:
    """The problem at rank 0 and ε = 0, before its null model is fitted."""
    row_weight, cell_weight = weights(table, metadata)
    both = row_weight[:, None] if cell_weight is None else row_weight[:, None] * cell_weight
    schema = infer_schema(table, family, standardize, intercept, np.broadcast_to(both, table.shape))
    source = schema.source
    blocks = [_block(schema, x, x.family, table, metadata, cell_weight) for x in schema.groups]
    blocks = [with_statistics(block, row_weight) for block in blocks]
    if not any(block.by_column(row_weight)[1].any() for block in blocks):
        raise InputError("Every cell is missing or has weight 0, so there is nothing to fit.")
    blocks = [_with_mu0(schema, with_dispersion(b, row_weight), mu0) for b in blocks]

    null = _null_space(blocks, len(source))
    # A softmax already ignores a shift of the whole row.
    row_effect = row_effect and not all(block.family.width > 1 for block in blocks)
    rows = (table.rows, table.named_rows, option("row_covariates"))
    columns = (table.columns, table.named_columns, option("column_covariates"))
    study, groups, of_scores = None, None, None
    if formulas:
        found = infer_study(formulas, metadata.row_covariates, table, intercept, row_weight)
        study, of_rows, groups, of_scores = found
        by_row: Design = study.rows
    else:
        by_row = infer_design(metadata.row_covariates, *rows, intercept, row_weight)
        of_rows = by_row.regressors(by_row.matrix(metadata.row_covariates, *rows), row_weight)
    by_column = infer_design(column_covariates, *columns, row_effect, np.ones(len(table.columns)))
    column_design = by_column.matrix(column_covariates, *columns)[source]
    together = np.hstack([column_design, null])
    if column_design.size and null.size and np.linalg.matrix_rank(together) < together.shape[1]:
        raise InputError(
            "A column covariate is constant within each categorical or multinomial group, and so "
            f"has no effect. Drop it from {option('column_covariates')}."
        )
    of_columns = by_column.regressors(column_design, np.ones(len(source)))
    if column_tree is not None and not of_rows.widths:
        raise InputError(
            f"{option('column_tree')} makes related columns' coefficients alike, but the model has "
            f"no coefficients. Give {option('row_covariates')}, and name some in any "
            f"{option('formula')}."
        )
    tree = None if column_tree is None else tree_root(column_tree, *columns[:2])[source]
    terms = Terms(of_rows, of_columns, null, groups=groups, scores=of_scores, tree=tree)
    problem = Problem.blank(tuple(blocks), row_weight, terms)
    row_sums = tuple(
        table.row_sums(group.sources)[:, None] if group.family.total else None
        for group in schema.groups
    )
    return Encoding(
        schema, table.rows, by_row, by_column, row_sums, table.named_rows, study
    ), problem


def encode_new_rows(
    encoding: Encoding,
    fitted: Problem,
    table: Table,
    metadata: RowMetadata,
    same_rows: bool = False,
    rows: np.ndarray | None = None,
) -> Problem:
    """A fitted problem with its rows replaced. Their effects in the null model are still 0.

    The table may have the fit's `same_rows` with other cells. Given the positions of some `rows`,
    it has the fit's rows too, and just those are taken as new.
    """
    old = fitted.blocks[0].offset
    if metadata.offset is not None and old is None:
        raise InputError("The fit had no offset, so new rows cannot have one.")
    if metadata.offset is None and old is not None and len(old) > 1:
        raise InputError(_pass_own("an offset", "offset"))
    row_weight, cell_weight = weights(table, metadata)
    blocks = []
    for group, block in zip(encoding.schema.groups, fitted.blocks, strict=True):
        family = block.family
        family = (
            family
            if same_rows or rows is not None
            else _with_trials(family, group, table, metadata.trials)
        )
        new = _block(encoding.schema, group, family, table, metadata, cell_weight)
        offset = block.offset if metadata.offset is None else new.offset
        new = block.replace(family=new.family, x=new.x, weight=new.weight, summary=None)
        new = new.replace(offset=offset)
        blocks.append(with_statistics(new, row_weight) if same_rows else new)
    n, labels = len(table.rows), (table.rows, table.named_rows, option("row_covariates"))
    if same_rows:
        terms = fitted.terms
    elif encoding.study is not None:
        terms = encoding.study.of_new_rows(fitted, metadata.row_covariates, table)
    else:
        terms = fitted.terms.with_rows(encoding.row_design.matrix(metadata.row_covariates, *labels))
    problem = Problem(tuple(blocks), row_weight, terms, fitted.priors.for_new_rows(n, terms.groups))
    if rows is None:
        return problem
    check_dense((len(rows), problem.shape[1]), "A fold of the rows", "Use more folds")
    return problem.take_rows(rows)


def _pass_own(what: str, keyword: str) -> str:
    own = option(keyword, ...)
    return f"The fit had {what} for each row, so pass the new rows' own with {own}.{routing()}"


def densified(problem: Problem, what: str, remedy: str = "Use fewer rows or columns") -> Problem:
    """The problem with dense cells, if they fit in memory."""
    if not problem.sparse:
        return problem
    check_dense(problem.shape, what, remedy)
    return problem.take_rows(slice(None))


def _with_trials(family: Likelihood, group: Group, table: Table, trials: Any) -> Likelihood:
    if family.compositional or np.ndim(family.trials) < 2:
        return family
    if trials is None:
        raise InputError(_pass_own("trials", "trials"))
    cells = np.broadcast_to(cell_array(trials, table, option("trials")), table.shape)
    return family.replace(trials=cells[:, group.sources]).bind(cells[:, group.sources])


def _block(
    schema: Schema,
    group: Group,
    family: Likelihood,
    table: Table,
    metadata: RowMetadata,
    cell_weight: Any,
) -> Block:
    columns = schema.positions(group)
    sources = schema.source[columns]

    def own(cells: Any) -> Any:
        return cells if cells is None or cells.shape[1] == 1 else cells[:, sources]

    weight = own(cell_weight)
    if weight is not None and family.compositional and np.ptp(weight, axis=1).any():
        raise InputError(
            "A multinomial row is one observation, so its cells need equal cell_weight. Use NaN to "
            "leave a cell out."
        )
    offset = None
    if metadata.offset is not None:
        offset = own(cell_array(metadata.offset, table, option("offset"), log=True))
        offset, effort = offsets.checked(offset, table, group)
        # A part of a composition whose share is nil is already left out.
        if effort is not None and not family.compositional:
            weight = effort * (1.0 if weight is None else weight)
    unit = schema.scale[columns] if np.any(schema.scale[columns] != 1) else None
    offset = offset if offset is None or unit is None else offset / unit
    log_unit = None if unit is None else np.log(unit)
    block = Block(family, columns, None, weight, offset, log_unit=log_unit)
    if isinstance(table, SparseTable):
        family = family.map_rows(lambda _: None) if family.compositional else family
        x = sparse_cells(schema, group, family, table, weight is not None)
        return block.replace(family=family, x=x)
    cells = schema.encode(table, group)
    check_support(table, group, family, cells)
    return block.replace(x=cells).masked()


def with_dispersion(block: Block, row_weight: np.ndarray) -> Block:
    family = block.family
    if family.dispersion is None or getattr(family, family.dispersion) is not None:
        return block
    summary, weight = block.by_column(row_weight)
    dispersion = family.free_dispersion(summary.x, weight)
    block = block.replace(dispersion=dispersion).at_dispersion(dispersion.unconstrained)
    return block if dispersion.unconstrained.size else block.replace(dispersion=None)


def with_first_guess(block: Block, row_weight: np.ndarray) -> Block:
    """The block with any estimated dispersion guessed afresh from its cells, as before a fit."""
    if block.dispersion is None:
        return block
    unset = block.family.replace(**{str(block.family.dispersion): None})
    return with_dispersion(block.replace(family=unset, dispersion=None), row_weight)


def _with_mu0(schema: Schema, block: Block, mu0: Any) -> Block:
    if isinstance(mu0, str) and mu0 == "auto":
        return block
    d = len(schema.scale)
    values = np.asarray(matched(mu0, schema.labels, schema.named, "mu0"))
    if values.dtype.kind not in "fiu" or values.shape not in ((), (d,)):
        raise InputError(f"mu0 must be 'auto', a number, or {d} numbers, one for each column.")
    own = ((values - schema.shift) / schema.scale)[block.columns]
    low, high = block.family.limits()
    if block.family.width > 1:
        high = 1.0 + 1e-9
    if not np.all((own > low) & (own < high)):
        raise InputError(
            f"{option('mu0')} is outside the range of the {block.family.name} family's mean map. "
            f"It must lie strictly between {np.max(low):g} and {np.min(high):g}."
        )
    if block.family.width > 1:
        groups = own.reshape(-1, block.family.width)
        own = (groups / groups.sum(axis=1, keepdims=True)).ravel()
    return block.replace(mu0=own)


def _null_space(blocks: list[Block], d: int) -> np.ndarray:
    softmaxes = (block for block in blocks if block.family.width > 1)
    groups = [x for block in softmaxes for x in block.columns.reshape(-1, block.family.width)]
    null = np.zeros((d, len(groups)))
    for index, members in enumerate(groups):
        null[members, index] = len(members) ** -0.5
    return null
