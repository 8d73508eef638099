"""Results, which go to standard output."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import tyro
from rich.console import Console
from rich.table import Table

Flag = tyro.conf.FlagCreatePairsOff[bool]
JsonFlag = Annotated[Flag, tyro.conf.arg(help="Print one JSON object and nothing else.")]


def show(result: Mapping[str, Any], as_json: bool) -> None:
    """Print a result as one JSON object, or as aligned lines that skip empty values."""
    if as_json:
        print(json.dumps(result, allow_nan=False))
        return
    lines = {key: _text(value) for key, value in result.items() if value is not None}
    width = max(map(len, lines))
    for key, text in lines.items():
        if text:
            print(f"{key.replace('_', ' '):<{width}}  {text}")


def show_table(rows: list[dict[str, Any]]) -> None:
    table = Table(*(name.replace("_", " ") for name in rows[0]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("" if cell is None else _text(cell) for cell in row.values()))
    # A fixed width keeps a narrow terminal from cutting the numbers short.
    Console(width=200, markup=False).print(table)


def _text(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        case Mapping():
            return "; ".join(
                f"{key.replace('_', ' ')}: {_text(item)}"
                for key, item in value.items()
                if item is not None
            )
        case list() | tuple():
            return ", ".join(map(_text, value))
    return str(value)
