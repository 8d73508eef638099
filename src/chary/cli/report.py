"""`chary report`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from chary.cli.output import JsonFlag, show
from chary.report import write_report


@dataclass(frozen=True)
class Options:
    """Write RUN/report.html, one file that needs no network."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A folder that `chary fit` or `chary train` wrote."""
    json: JsonFlag = False


def main(arguments: list[str]) -> None:
    options = tyro.cli(Options, args=arguments, prog="chary report")
    show({"report": str(write_report(options.run))}, options.json)
