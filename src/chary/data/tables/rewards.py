"""Rewards as arithmetic over columns. The text is parsed and interpreted, never run."""

import ast
import keyword
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from chary.core.errors import InputError
from chary.core.tables.names import matches

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "abs": (np.abs, 1),
    "sqrt": (np.sqrt, 1),
    "exp": (np.exp, 1),
    "log": (np.log, 1),
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
_REDUCTIONS = {"min": np.minimum, "max": np.maximum}
# A column may well be called "yield".
_RESERVED = sorted(set(keyword.kwlist) - {"and", "or", "not", "True", "False"})
_SPECIAL = re.compile(rf"""`([^`]*)`|"[^"]*"|'[^']*'|\b({"|".join(_RESERVED)})\b|\^""")
_LONGEST = 2000


class Term(NamedTuple):
    """A column as the expression uses it."""

    column: str
    next: bool = False
    label: str | None = None
    """If given, the term is 1 where the column holds this label and 0 elsewhere."""


class Reward:
    def __init__(self, text: str, headers: Sequence[str]) -> None:
        self.text, self._headers = text, headers
        self._names: dict[str, str] = {}
        self.terms: list[Term] = []
        if len(text) > _LONGEST:
            raise InputError(f"the reward is over the limit of {_LONGEST:,} characters")
        try:
            self._compute = self._compile(ast.parse(self._as_python(), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise self._refusal("it is no column, and no complete formula") from None

    def __call__(self, values: dict[Term, np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._compute(values)

    def _as_python(self) -> str:
        text = self.text.strip()
        for sign, name in (("", text), ("-", text.removeprefix("-").strip())):
            if text.startswith(sign) and name and matches(name, self._headers):
                return sign + self._stand_in(name)

        def rewrite(match: re.Match[str]) -> str:
            if match.lastindex:
                return self._stand_in(match[match.lastindex])
            return "**" if match[0] == "^" else match[0]

        return " ".join(_SPECIAL.sub(rewrite, text.replace("−", "-")).splitlines())

    def _stand_in(self, name: str) -> str:
        self._names[stand_in := f"_column_{len(self._names)}_"] = name
        return stand_in

    def _compile(self, node: ast.expr) -> Callable[[dict[Term, np.ndarray]], Any]:
        if term := self._term(node):
            self.terms.append(term)
            return lambda values: values[term]
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            number = np.float64(node.value)
            return lambda values: number
        function, operands = self._operation(node)
        parts = [self._compile(operand) for operand in operands]
        return lambda values: np.asarray(function(*(part(values) for part in parts)), float)

    def _term(self, node: ast.expr) -> Term | None:
        match node:
            case ast.Name(name) | ast.Constant(str(name)):
                return Term(self._names.get(name, name))
            case ast.Call(ast.Name("next"), [inner], []):
                if not (term := self._term(inner)) or term.next:
                    raise self._refusal("next() takes one column")
                return term._replace(next=True)
            case ast.Compare(left, [ast.Eq()], [ast.Constant(str(label))]):
                if (term := self._term(left)) and not matches(label, self._headers):
                    return term._replace(label=label)
        return None

    def _operation(self, node: ast.expr) -> tuple[Callable[..., Any], Sequence[ast.expr]]:
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)], [left, right]
            case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
                return _OPERATORS[type(unary)], [operand]
            case ast.BoolOp(logic, operands):
                return lambda *parts: reduce(_OPERATORS[type(logic)], parts), operands
            case ast.Compare(left, [ast.NotEq()], [right]):
                return np.logical_not, [ast.Compare(left, [ast.Eq()], [right])]
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
                return _OPERATORS[type(comparison)], [left, right]
            case ast.Compare(left, [first, *others], [middle, *rest]) if others:
                pair = [ast.Compare(left, [first], [middle]), ast.Compare(middle, others, rest)]
                return np.logical_and, pair
            case ast.Call(ast.Name(name), operands, []) if name in _REDUCTIONS:
                if len(operands) < 2:
                    raise self._refusal(f"{name}() takes two or more values")
                return lambda *parts: reduce(_REDUCTIONS[name], parts), operands
            case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
                function, count = _FUNCTIONS[name]
                if len(operands) != count:
                    raise self._refusal(f"{name}() takes {count}, not {len(operands)} values")
                return function, operands
        raise self._refusal(f"{ast.unparse(node)!r} is not allowed")

    def _refusal(self, cause: str) -> InputError:
        functions = ", ".join(["next", *_REDUCTIONS, *_FUNCTIONS])
        return InputError(
            f"cannot read the reward {self.text!r}: {cause}. Use columns, numbers, + - * / **, "
            f"comparisons and {functions}; put a name with spaces or signs in backticks or quotes"
        )
