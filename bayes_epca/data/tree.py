"""The correlation between related columns, from a tree or from a matrix."""

import collections
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from Bio.Phylo import NewickIO

from bayes_epca.data.table import matched, some
from bayes_epca.errors import InputError
from bayes_epca.families.likelihood import as_numbers
from bayes_epca.wording import option

#: The prior needs a dense root of the correlation, and a fit takes time cubic in the columns.
MOST_TIPS = 2000


def tree_root(tree: Any, columns: pd.Index, named: bool) -> np.ndarray:
    """A (d, e) root of the correlation, with orthogonal columns."""
    what = option("column_tree")
    if len(columns) > MOST_TIPS:
        raise InputError(
            f"{what} can relate at most {MOST_TIPS:,} columns, and the table has {len(columns):,}. "
            "Keep the commoner ones, or merge close relatives."
        )
    if isinstance(tree, str | os.PathLike):
        shared = _from_newick(tree, columns, what)
    else:
        for axis in range(2 if isinstance(tree, pd.DataFrame) else 0):
            tree = matched(tree, columns, named, what, axis)
        shared = as_numbers(tree)
    square = shared.shape == (len(columns),) * 2 and np.isfinite(shared).all()
    if not square or not np.allclose(shared, shared.T, atol=1e-6) or np.any(np.diag(shared) <= 0):
        raise InputError(
            f"{what} must be a Newick file, or a symmetric correlation matrix with a line for each "
            f"of the {len(columns)} columns. A matrix of distances, whose diagonal is 0, is not "
            "one."
        )
    sizes = np.sqrt(np.diag(shared))
    values, vectors = np.linalg.eigh(shared / sizes / sizes[:, None])
    if values[0] < -1e-3 * values[-1]:
        raise InputError(
            f"{what} is not a correlation matrix: its least eigenvalue is {values[0]:.3g}, and "
            "none may be negative. Give the tree itself, as a Newick file."
        )
    return vectors[:, values > 1e-9] * np.sqrt(values[values > 1e-9])


def _from_newick(source: Any, columns: pd.Index, what: str) -> np.ndarray:
    """The length of the path that each two columns share, from their last common ancestor down."""
    is_text = isinstance(source, str) and source.rstrip().endswith(";")
    try:
        text = source if is_text else Path(source).expanduser().read_text("utf-8-sig")
        (tree,) = NewickIO.parse(io.StringIO(text))
    except (OSError, ValueError, NewickIO.NewickError) as error:
        reason = " ".join(str(error).split()).rstrip(".")[:200]
        raise InputError(f"{what} cannot be read as one tree in Newick form: {reason}.") from error
    nodes, parents = [tree.root], dict[Any, Any]()
    for node in nodes:
        nodes += node.clades
        parents |= dict.fromkeys(node.clades, node)
    # A tip that is a number is read as a confidence, and an underscore stands for a space.
    leaves = [node for node in nodes if not node.clades]
    labels = pd.Index([str(x.name or x.confidence).replace("_", " ") for x in leaves])
    names = [str(x).replace("_", " ") for x in columns]
    tips = dict(zip(labels, leaves, strict=True))
    if absent := [column for column, name in zip(columns, names, strict=True) if name not in tips]:
        raise InputError(
            f"{what} has no tip for the column(s) {some(absent)}. Its tips include "
            f"{some(tips, 3)}. Name the columns as the tips are named, or drop those that the tree "
            "lacks."
        )
    if len(repeated := labels[labels.duplicated() & labels.isin(names)]):
        raise InputError(f"{what} has several tips called {some(repeated)}. Keep one of each.")
    below = collections.defaultdict(list)
    for position, name in enumerate(names):
        node = tips[name]
        while node in parents:
            below[node].append(position)
            node = parents[node]
    shared, measured = np.zeros((len(names),) * 2), any(node.branch_length for node in below)
    for node, members in below.items():
        if len(members) < len(names):
            shared[np.ix_(members, members)] += max(node.branch_length or 0, 0) if measured else 1
    return shared + 1e-12 * shared.max() * np.eye(len(names))
