"""`chary reproduce`: run a study, and print its table."""

from pathlib import Path
from typing import Annotated, Any, cast

import tyro
from rich.console import Console
from rich.table import Table

from chary.cli.output import JsonFlag, show
from chary.core.errors import InputError
from chary.studies import STUDIES, Study


def main(arguments: list[str]) -> None:
    name, *options = arguments or ["--help"]
    if name in ("-h", "--help"):
        lines = "\n".join(f"  {name:<12}{study.__doc__}" for name, study in STUDIES.items())
        print(f"usage: chary reproduce NAME --out DIR [options]\n\nstudies:\n{lines}")
        return
    if name not in STUDIES:
        raise InputError(f"there is no study {name!r}; choose from {', '.join(STUDIES)}")

    def reproduce(
        study: Annotated[STUDIES[name], tyro.conf.arg(name="")],  # type: ignore[valid-type]
        out: Annotated[Path, tyro.conf.arg(help="The folder for the table, figures and results.")],
        json: JsonFlag = False,
    ) -> None:
        table = cast(Study, study).run(out).table
        if json:
            show({"table": table, "out": str(out)}, as_json=True)
        else:
            _print_table(table)

    tyro.cli(
        reproduce, args=options, prog=f"chary reproduce {name}", description=STUDIES[name].__doc__
    )


def _print_table(rows: list[dict[str, Any]]) -> None:
    table = Table(*(name.replace("_", " ") for name in rows[0]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(
            *(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        )
    # A fixed width keeps a narrow terminal from cutting the numbers short.
    Console(width=200).print(table)
