"""What a format's reader hands back."""

from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True)
class Source:
    """A labelled table, turned the way it will be fitted."""

    frame: pd.DataFrame
    kind: str
    #: Whether the rows were the file's columns.
    turned: bool = False
    #: What else the file says about each row: the columns that were left out, or AnnData's `obs`.
    annotations: pd.DataFrame = field(default_factory=pd.DataFrame)

    def describe(self) -> str:
        n, d = self.frame.shape
        way = "The file's columns are the rows" if self.turned else "Rows are as in the file"
        labels = self.frame.index
        if labels.name and not self.turned:
            way += f", labelled by {labels.name!r}"
        ends = f"{labels[0]} … {labels[-1]}"
        missing = 1 - sum(column.count() for _, column in self.frame.items()) / (n * d)
        return f"{self.kind}, {n:,} rows × {d:,} columns, {missing:.1%} missing. {way} ({ends})."
