"""Results, which go to standard output."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import tyro

JsonFlag = Annotated[
    tyro.conf.FlagCreatePairsOff[bool],
    tyro.conf.arg(help="Print one JSON object and nothing else."),
]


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
