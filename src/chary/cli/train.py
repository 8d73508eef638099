"""`chary train`. The data picks the algorithm's variant, whose own fields give the other flags."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from chary.algorithms import METHODS, build, kind_for, preset_settings, variants
from chary.algorithms.presets import PRESETS
from chary.cli.data_options import DataOptions
from chary.cli.output import JsonFlag, show
from chary.core.progress import console
from chary.training.train import DEFAULT_STEPS, train

Flag = tyro.conf.FlagCreatePairsOff[bool]
_PROGRAM = "chary train"


@dataclass(frozen=True)
class Options:
    """Learn a policy from a dataset."""

    algorithm: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="ALGORITHM")]
    """`chary train ALGORITHM --help` lists its settings."""
    data: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DATA")]
    """A file, a Minari folder or a dataset id."""
    out: Path | None = None
    """The run's folder. By default, runs/DATA-ALGORITHM-SEED."""
    steps: int = DEFAULT_STEPS
    """Updates of the learner."""
    seed: int = 0
    """The same seed gives the same policy."""
    preset: str | None = None
    """Start from published settings, in place of the defaults."""
    resume: Flag = False
    """Continue the run in the folder, if there is one."""
    overwrite: Flag = False
    """Replace the run in the folder."""
    world_model: Path | None = None
    """Reuse the world model of this run."""
    known_endings: Literal["hopper", "walker2d"] | None = None
    """End roll-outs by this task's true rule, in place of the learned one."""
    allow_runaway_values: Flag = False
    """Go on even if values run a hundred times past what the rewards allow."""
    json: JsonFlag = False
    reading: Annotated[DataOptions, tyro.conf.arg(name="")] = field(default_factory=DataOptions)


def main(arguments: list[str]) -> None:
    if not arguments or {"-h", "--help"} & set(arguments):
        _print_help(arguments)
        return
    first_variant = variants(_algorithm(arguments) or arguments[0])[0]
    (options, _), _ = _parse(first_variant, arguments, return_unknown_args=True)
    settings = preset_settings(options.algorithm, options.preset) if options.preset else {}

    data = options.reading.load(options.data)
    kind = kind_for(options.algorithm, data)
    _, method = _parse(kind, arguments, default=(tyro.MISSING_NONPROP, build(kind, settings)))
    out = options.out or Path("runs", f"{Path(options.data).stem}-{kind.name}-{options.seed}")
    console.print(f"Training {kind.name} in {out} on {data}")
    try:
        run = train(
            method,
            data,
            steps=options.steps,
            seed=options.seed,
            out=out,
            resume=options.resume,
            overwrite=options.overwrite,
            world_model=options.world_model,
            known=options.known_endings,
            allow_runaway_values=options.allow_runaway_values,
        )
    except KeyboardInterrupt:
        console.print("To go on from here, run the same command with --resume.")
        raise
    show(run.summary | {"run": str(out)}, options.json)


def _algorithm(arguments: list[str]) -> str | None:
    names = {kind.name for kind in METHODS}
    return next((argument for argument in arguments if argument in names), None)


def _parse(kind: Any, arguments: list[str], **parsing: Any) -> Any:
    """The command's options and the settings of one variant, as flags side by side."""
    unprefixed = tyro.conf.arg(name="")
    both: Any = tuple[Annotated[Options, unprefixed], Annotated[kind, unprefixed]]
    return tyro.cli(both, args=arguments, prog=_PROGRAM, **parsing)


def _print_help(arguments: list[str]) -> None:
    with suppress(SystemExit):
        tyro.cli(Options, args=["--help"], prog=_PROGRAM)
    if (algorithm := _algorithm(arguments)) is None:
        print("\nalgorithms:")
        for name in dict.fromkeys(kind.name for kind in METHODS):
            print(f"  {name:<17}{(variants(name)[0].__doc__ or '').splitlines()[0]}")
        return
    for kind in variants(algorithm):
        actions = " or ".join(kind.action_kinds)
        print(f"\nSettings for {kind.state_kinds[0]} states and {actions} actions:\n")
        with suppress(SystemExit):
            tyro.cli(kind, args=["--help"], prog=f"{_PROGRAM} {algorithm} DATA")
    print(f"\npresets: {', '.join(PRESETS.get(algorithm, ['none']))}")
