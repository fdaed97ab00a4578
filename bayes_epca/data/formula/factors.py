"""One factor of a formula, such as `log(area)` or `C(soil, 'clay')`, and its values.

The expression is parsed into a tree, which is then walked. Only the nodes and functions that are
listed here have a meaning, so a formula cannot run other code.
"""

import ast
import functools
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from bayes_epca._jax import Array
from bayes_epca.data import levels
from bayes_epca.data.design import NEW_LEVEL, factor_levels, looks_like_codes, quantity, used_levels
from bayes_epca.data.table import Table, show, some
from bayes_epca.errors import InputError, ModelWarning

_ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
#: These remember the fit's values, as its knots or its mean. A spline is flat past the fit's range.
_STATEFUL: dict[str, Callable[..., Any]] = {
    "poly": TRANSFORMS["poly"],
    "bs": functools.partial(TRANSFORMS["bs"], extrapolation="clip"),
    "cr": functools.partial(TRANSFORMS["cr"], constraints="center"),
    "cc": functools.partial(TRANSFORMS["cc"], constraints="center"),
    "center": TRANSFORMS["center"],
    "scale": TRANSFORMS["scale"],
}
_STATEFUL["ns"] = _STATEFUL["cr"]
_CATEGORICAL, _REFERENCE = ("C", "factor", "relevel"), ("contr.treatment", "Treatment")
FUNCTIONS = (*_CATEGORICAL, "I", *_STATEFUL, *_ELEMENTWISE)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive, ast.Gt: np.greater,
    ast.GtE: np.greater_equal, ast.Lt: np.less, ast.LtE: np.less_equal, ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}  # fmt: skip
#: The most columns, or the highest degree, of a polynomial or a spline.
MOST_COLUMNS = 50
_LEXEMES = re.compile(r"""`([^`]*)`|'[^']*'|"[^"]*"|(\^)""")


class Expression:
    def __init__(self, text: str) -> None:
        self.text, self.quoted = text, dict[str, str]()

        def plain(match: re.Match[str]) -> str:
            if match[1] is None:
                return "**" if match[2] else match[0]
            self.quoted[name := f"_quoted{len(self.quoted)}"] = match[1]
            return name

        try:
            self.tree = ast.parse(_LEXEMES.sub(plain, text).strip(), mode="eval").body
            #: The columns that it reads. Finding them refuses anything that is not allowed.
            self.columns = list(dict.fromkeys(self._columns(self.tree)))
        except (SyntaxError, RecursionError) as error:
            raise InputError(f"The formula's term {text!r} cannot be read.") from error
        if not self.columns:
            raise InputError(f"The formula's term {text!r} names no covariate.")

    def name(self, node: ast.AST) -> str | None:
        """A name, which may have dots as in R, or None for any other node."""
        if isinstance(node, ast.Attribute):
            return (first := self.name(node.value)) and f"{first}.{node.attr}"
        return self.quoted.get(node.id, node.id) if isinstance(node, ast.Name) else None

    def function(self, node: ast.AST) -> str | None:
        return (
            (self.name(node.func) or "").removeprefix("np.") if isinstance(node, ast.Call) else None
        )

    def _columns(self, node: ast.AST) -> Iterator[str]:
        if (name := self.name(node)) is not None:
            yield from () if name in ("TRUE", "FALSE") else (name,)
            return
        allowed = ast.Constant | ast.List | ast.Tuple | ast.BinOp | ast.UnaryOp | ast.Compare
        if isinstance(node, ast.Call) and self.function(node) in (*FUNCTIONS, *_REFERENCE):
            children: Any = [*node.args, *(keyword.value for keyword in node.keywords)]
        elif isinstance(node, allowed | ast.Load) or type(node) in _OPERATORS:
            children = ast.iter_child_nodes(node)
        else:
            raise InputError(
                f"The formula's term {self.text!r} is not allowed. A formula can use arithmetic, "
                f"comparisons, and only these functions: {', '.join(FUNCTIONS)}."
            )
        for child in children:
            yield from self._columns(child)

    @property
    def is_name(self) -> bool:
        return self.name(self.tree) is not None

    @property
    def is_categorical(self) -> bool:
        return self.function(self.tree) in _CATEGORICAL

    def reference(self) -> Any:
        """The level that a call such as `C(soil, 'clay')` puts first, or None."""
        node = self.tree
        while isinstance(node, ast.Call):
            rest = [*node.args[node is self.tree :], *(keyword.value for keyword in node.keywords)]
            if not rest:
                return None
            node = rest[0] if len(rest) == 1 else ast.Pass()  # type: ignore[assignment]
        if (
            isinstance(self.tree, ast.Call)
            and self.name(self.tree.args[0])
            and isinstance(node, ast.Constant)
        ):
            return node.value
        raise InputError(
            f"In the formula, write {self.text!r} as C(column) or C(column, 'reference')."
        )

    def value(self, column: Callable[[str], Any], state: dict[str, Any], node: Any = None) -> Any:
        """Its value, given each column's. `state` is filled at the fit, and read afterwards."""
        node = node or self.tree

        def inner(child: ast.AST) -> Any:
            return self.value(column, state, child)

        def number(child: ast.AST) -> np.ndarray:
            return np.asarray(inner(child), dtype=float)

        if (name := self.name(node)) is not None:
            return name == "TRUE" if name in ("TRUE", "FALSE") else column(name)
        function = self.function(node) or ""
        match node:
            case ast.Constant(value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return list(map(inner, items))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](number(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](number(left), number(right))
            case ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](inner(left), inner(right))
            case ast.Call(_, [first, *rest], keywords) if function in _STATEFUL:
                own = state.setdefault(ast.unparse(node), {})
                options = {str(x.arg): inner(x.value) for x in keywords}
                return _basis(function, number(first), list(map(inner, rest)), options, own)
            case ast.Call(_, [only], []) if function in ("I", *_ELEMENTWISE):
                return number(only) if function == "I" else getattr(np, function)(number(only))
        raise ValueError("it is not a number, or has the wrong arguments")


def _basis(function: str, x: Array, rest: list[Any], options: dict[str, Any], state: Any) -> Array:
    """Call one of formulaic's functions that remember the fit."""
    for size in (*rest, *(options.get(name, 0) for name in ("df", "degree", "knots"))):
        if (np.size(size) if np.ndim(size) else size) > MOST_COLUMNS:
            raise ValueError(f"it would have over {MOST_COLUMNS} columns")
    found = _STATEFUL[function](x, *rest, _state=state, **options)
    found = getattr(found, "__wrapped__", found)
    return np.column_stack(list(found.values())) if isinstance(found, dict) else found


@dataclass(frozen=True)
class Factor:
    """An expression with what the fit taught it, so that new rows are coded the same way."""

    text: str
    levels: tuple[Any, ...] | None  # with the reference first, or None for numbers
    state: dict[str, Any]

    @classmethod
    def of(cls, text: str, table: Table, what: str) -> "Factor":
        expression = Expression(text)
        name = expression.columns[0]
        if not expression.is_name and not expression.is_categorical:
            return cls(text, None, {})
        at = table.columns.get_loc(name)
        if expression.is_name:
            if looks_like_codes(table.frame.iloc[:, at]):
                message = (
                    f"{what} takes {show(name)} as a slope, though its few whole numbers could be "
                    f"codes. Write C({name}) for codes, or I({name}) to confirm the slope."
                )
                warnings.warn(message, ModelWarning, stacklevel=2)
            return cls(text, factor_levels(table, at), {})
        found, reference = used_levels(table, at), expression.reference()
        first = [level for level in found if reference in (level, str(level))]
        if reference is not None and not first:
            raise InputError(
                f"{what} makes {reference!r} the reference of {show(name)}, whose levels are "
                f"{some(found, 12)}."
            )
        return cls(text, tuple(dict.fromkeys([*first, *found])), {})

    @property
    def label(self) -> str:
        expression = Expression(self.text)
        return expression.columns[0] if expression.is_name or self.levels else self.text

    def values(self, table: Table) -> Any:
        """A Categorical of level numbers, or an (n,) or (n, m) array."""
        expression = Expression(self.text)
        if self.levels is not None:
            at = table.columns.get_loc(expression.columns[0])
            codes = levels.codes(table, at, self.levels, NEW_LEVEL).astype(int)
            return pd.Categorical(codes, range(len(self.levels)))

        def column(name: str) -> np.ndarray:
            at = table.columns.get_loc(name)
            compared = any(isinstance(node, ast.Compare) for node in ast.walk(expression.tree))
            text = compared and factor_levels(table, at) is not None
            return table.frame.iloc[:, at].to_numpy(object) if text else quantity(table, at)

        try:
            with np.errstate(all="ignore"):
                values = np.asarray(expression.value(column, self.state), dtype=float)
        except InputError:
            raise
        except (ValueError, TypeError, ArithmeticError) as error:
            raise InputError(
                f"The formula's term {self.label!r} cannot be computed: {error}."
            ) from error
        if values.shape[:1] != (len(table.rows),):
            raise InputError(
                f"The formula's term {self.label!r} does not give a value for each row."
            )
        if not (finite := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
            raise InputError(
                f"The formula's term {self.label!r} is not finite at row "
                f"{show(table.rows[finite.argmin()])}. Look for the log or root of a value that "
                "has none."
            )
        return values
