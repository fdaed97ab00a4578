"""A fit in a few lines of text."""

import textwrap
from typing import Any

from bayes_epca.report import facts
from bayes_epca.results import Result

WIDTH, MOST_COMPONENTS = 88, 12


def summary(result: Result, parameters: dict[str, Any]) -> str:
    """The verdict on convergence, the model, the components, and any reasons for doubt."""
    verdict = textwrap.fill(result.verdict, WIDTH)
    model = [_item(f"{name:<13}", value) for name, value in facts.model(result, parameters).items()]
    parts = [f"{facts.headline(result)}\n{verdict}", "\n".join(model)]
    table = facts.components(result)
    if len(table):
        rest = len(table) - MOST_COMPONENTS
        widths = {name: len(name) + 2 for name in table.columns}
        lines = table.head(MOST_COMPONENTS).to_string(col_space=widths)
        parts.append(lines + f"\n… and {rest} more" * (rest > 0))
    parts += [_item("Note: ", caution) for caution in facts.cautions(result)]
    return "\n\n".join(parts)


def _item(heading: str, text: str) -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent=heading, subsequent_indent=" " * len(heading),
        break_on_hyphens=False,
    )  # fmt: skip
