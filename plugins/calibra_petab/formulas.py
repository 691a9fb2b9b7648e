"""PEtab's formulas as trees, which are cheap to compare, to send to a worker and to evaluate on arrays."""

import ast
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

Formula: TypeAlias = "float | str | tuple[Any, ...]"
"""A number, a symbol, or (function's name, *arguments)."""


def _piecewise(*arguments: Any) -> Any:
    result = arguments[-1]
    for value, condition in reversed(list(zip(arguments[:-1:2], arguments[1::2], strict=True))):
        result = np.where(condition != 0, value, result)
    return result


def _test(function: np.ufunc) -> Callable[..., Any]:
    return lambda *arguments: 1.0 * function(*arguments)


def _reciprocal(function: np.ufunc) -> Callable[..., Any]:
    return lambda x: 1 / function(x)


def _of_reciprocal(function: np.ufunc) -> Callable[..., Any]:
    return lambda x: function(np.divide(1, x))


RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}
_TESTS: dict[str, np.ufunc] = {
    "Lt": np.less,
    "LtE": np.less_equal,
    "Gt": np.greater,
    "GtE": np.greater_equal,
    "Eq": np.equal,
}
_TESTS |= {"NotEq": np.not_equal, "And": np.logical_and, "Or": np.logical_or}
_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "sqrt", "log10", "log2", *RECIPROCALS.values())},
    **{f"arc{name}": getattr(np, f"arc{name}") for name in RECIPROCALS.values()},
    **{name: _reciprocal(getattr(np, inverse)) for name, inverse in RECIPROCALS.items()},
    **{f"arc{name}": _of_reciprocal(getattr(np, f"arc{inverse}")) for name, inverse in RECIPROCALS.items()},
    "ln": np.log,
    "abs": np.abs,
    "sign": _test(np.sign),
    "Invert": _test(np.logical_not),
}
_BINARY: dict[str, Callable[..., Any]] = {
    **{name: _test(function) for name, function in _TESTS.items()},
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "pow": np.power,
    "min": lambda a, b: np.where(a < b, a, b),
    "max": lambda a, b: np.where(a > b, a, b),
}
_FUNCTIONS = _UNARY | _BINARY | {"piecewise": _piecewise}
_CONSTANTS = {"true": 1.0, "false": 0.0, "inf": np.inf}
_AS_PYTHON = {"^": "**", "&&": " and ", "||": " or ", "!": "~"}


def parse(text: str) -> Formula:
    """The formula's tree. A `ValueError` says what is wrong with it."""
    # The prefix lets a symbol be a keyword of Python's, as lambda often is.
    python = re.sub(r"(?<![\w.])(?=[A-Za-z_])", "_", text)
    python = re.sub(r"\^|&&|\|\||!(?!=)", lambda sign: _AS_PYTHON[sign[0]], python)
    try:
        return _convert(ast.parse(f"({python}\n)", mode="eval").body)
    except (SyntaxError, RecursionError):
        raise ValueError("it is not a formula") from None


def _convert(node: ast.expr) -> Formula:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name):
            return _CONSTANTS.get(name[1:].lower(), name[1:])
        case ast.UnaryOp(op=ast.UAdd()):
            return _convert(node.operand)
        case ast.UnaryOp(op=ast.USub()):
            return ("Mult", -1.0, _convert(node.operand))
        case ast.UnaryOp():
            return _call(type(node.op).__name__, [node.operand])
        case ast.BinOp():
            return _call("pow" if isinstance(node.op, ast.Pow) else type(node.op).__name__, [node.left, node.right])
        case ast.Compare(ops=[test]):
            return _call(type(test).__name__, [node.left, *node.comparators])
        case ast.BoolOp():
            name = type(node.op).__name__
            return functools.reduce(lambda left, right: (name, left, right), map(_convert, node.values))
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            return _call(name[1:], node.args)
    raise SyntaxError


def _call(name: str, nodes: list[ast.expr]) -> Formula:
    arguments = [_convert(node) for node in nodes]
    count = len(arguments)
    if name == "log" and count in (1, 2):
        return ("ln", *arguments) if count == 1 else ("Div", ("ln", arguments[0]), ("ln", arguments[1]))
    if not (count % 2 if name == "piecewise" else name in {1: _UNARY, 2: _BINARY}.get(count, ())):
        raise ValueError(f"there is no function {name} of {count} argument{'s' * (count != 1)}")
    return (name, *arguments)


def evaluate(formula: Formula, values: Mapping[str, Any]) -> Any:
    """The formula at these values of its symbols, which broadcast."""
    if isinstance(formula, tuple):
        if len(formula) == 3:  # Most nodes, and quicker without the list.
            return _FUNCTIONS[formula[0]](evaluate(formula[1], values), evaluate(formula[2], values))
        return _FUNCTIONS[formula[0]](*[evaluate(argument, values) for argument in formula[1:]])
    return values[formula] if isinstance(formula, str) else formula


def symbols(*formulas: Formula) -> list[str]:
    """The formulas' symbols, in order of first appearance."""
    found = (symbols(*each[1:]) if isinstance(each, tuple) else [each] for each in formulas)
    return list(dict.fromkeys(name for names in found for name in names if isinstance(name, str)))


def substitute(formula: Formula, replacements: Mapping[str, Formula]) -> Formula:
    """The formula with some symbols replaced."""
    if isinstance(formula, tuple):
        return (formula[0], *(substitute(argument, replacements) for argument in formula[1:]))
    return replacements.get(formula, formula) if isinstance(formula, str) else formula


def operands(formula: Formula, direct: str, inverse: str, *, flipped: bool = False) -> Iterator[tuple[str, Formula]]:
    """The terms of a sum or the factors of a product, each with the operation that brings it in."""
    if isinstance(formula, tuple) and formula[0] in (direct, inverse):
        yield from operands(formula[1], direct, inverse, flipped=flipped)
        yield from operands(formula[2], direct, inverse, flipped=flipped != (formula[0] == inverse))
    else:
        yield (inverse if flipped else direct), formula


def extract(formula: Formula, inner: Callable[[Formula], bool], name: Callable[[Formula], str]) -> Formula:
    """The formula with each of its largest `inner` pieces replaced by a symbol that `name` gives it."""
    if symbols(formula) and inner(formula):
        return name(formula)
    if not isinstance(formula, tuple):
        return formula
    for direct, inverse, neutral in (("Add", "Sub", 0.0), ("Mult", "Div", 1.0)):
        if formula[0] in (direct, inverse):
            # In scale * A / B, the ratio is one piece, though the tree does not hold it as one.
            found = list(operands(formula, direct, inverse))
            inside = [each for each in found if symbols(each[1]) and inner(each[1])]
            joined = [(direct, name(_join(inside, direct, neutral)))] if inside else []
            others = [(sign, extract(each, inner, name)) for sign, each in found if (sign, each) not in inside]
            return _join(joined + others, direct, neutral)
    return (formula[0], *(extract(argument, inner, name) for argument in formula[1:]))


def _join(parts: list[tuple[str, Formula]], direct: str, neutral: float) -> Formula:
    joined, rest = (parts[0][1], parts[1:]) if parts[0][0] == direct else (neutral, parts)
    for sign, part in rest:
        joined = (sign, joined, part)
    return joined
