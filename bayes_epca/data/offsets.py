"""Offsets that stand for no effort, and offsets whose log was not taken."""

import numpy as np

from bayes_epca.data.schema import Group
from bayes_epca.data.table import Table, show
from bayes_epca.errors import InputError
from bayes_epca.wording import option

#: No effort or library size has a log above this.
LARGEST_LOG = 50
#: A cell with no effort gets an offset this far below any other, so that its mean is nil.
NIL = 30


def checked(offset: np.ndarray, table: Table, group: Group) -> tuple[np.ndarray, np.ndarray | None]:
    """A group's offset made finite, and a mask of the cells with some effort, or None for all."""
    family, name = group.family, option("offset")

    def where(mask: np.ndarray) -> str:
        row, column = np.argwhere(mask)[0]
        return f"{show(offset[row, column])} at {table.cell(row, group.sources[column])}"

    if family.link_name in ("log", "logit", "softmax") and offset.max() > LARGEST_LOG:
        raise InputError(
            f"{name} is {where(offset == offset.max())}, which would multiply that cell by "
            f"e^{offset.max():.0f}. An offset is on the link scale, so give the log of a library "
            "size or an effort."
        )
    effort = np.isfinite(offset)
    if effort.all():
        return offset, None
    if not (family.log_counts or (family.trials is not None and not family.one_hot)):
        raise InputError(
            f"{name} is {where(~effort)}, which only a count on a log or logit scale can have. "
            "Give a finite offset, and leave the cell empty if it is missing."
        )
    everywhere = np.broadcast_to(effort, (table.shape[0], len(group.sources)))
    for rows, columns, values in table.nonzeros(group.sources):
        if (bad := np.flatnonzero((values > 0) & ~everywhere[rows, columns])).size:
            cell = table.cell(rows[bad[0]], group.sources[columns[bad[0]]])
            raise InputError(
                f"{name} is -inf, the log of no effort, at {cell}, which holds the count "
                f"{show(values[bad[0]])}. Correct one of the two."
            )
    return np.where(effort, offset, offset.min(initial=0, where=effort) - NIL), effort
