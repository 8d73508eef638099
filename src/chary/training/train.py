"""From a method and a dataset to a policy, and to a run folder if one is asked for."""

import dataclasses
from contextlib import nullcontext
from pathlib import Path

from chary.algorithms import variant_for
from chary.algorithms.learner import Learner
from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.core.method import Method, Solver
from chary.models.known import KNOWN_ENDINGS, Known
from chary.models.world_model import WorldModel
from chary.runs import RunFolder, load_model
from chary.runs.folder import POLICY
from chary.runs.tensors import describe, save_part
from chary.training.learning import Run, build_task, finished_run, learn
from chary.training.world_models import check_fits, model_for_run

DEFAULT_STEPS = 100_000
_LARGEST_COUNT = 2_000_000_000
_MOST_ACTION_LABELS = 2000


def train(
    method: Method,
    data: Dataset,
    *,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    world_model: WorldModel | str | Path | None = None,
    known: Known | str | None = None,
    allow_runaway_values: bool = False,
) -> Run:
    """Learn a policy from `data`, with the variant of `method` that fits its kind.

    `world_model` is one to reuse, or the run folder that holds it. `known` replaces its rewards
    or endings. Exact solvers ignore `steps` and `seed`.
    """
    method = variant_for(method, data)
    steps, seed = _whole("steps", steps, low=1), _whole("seed", seed, low=0)
    if resume and out is None:
        raise InputError("resuming needs the run's folder as `out`")
    model, known = _world(method, data, world_model, known)
    if isinstance(method, Learner):
        _check_learnable(method, data)

    plan = {
        "algorithm": method.name,
        "settings": dataclasses.asdict(method),
        "steps": None if isinstance(method, Solver) else steps,
        "seed": seed,
        "evaluation_discount": method.judged_discount,
        "reused_model": model and model.fingerprint,
        "known": [part for part, function in vars(known).items() if function],
        "data": data.describe(),
        "state_space": describe(data.state_space, {}),
        "action_space": describe(data.action_space, {}),
    }
    folder = None if out is None else RunFolder(Path(out))
    with nullcontext() if folder is None else folder.claim(plan, resume, overwrite):
        if folder is not None and folder.manifest["status"] == "finished":
            return finished_run(folder)
        summary = {"algorithm": method.name, "discount": method.discount}
        if isinstance(method, Solver):
            policy, solution = method.solve(data)
            run = Run(policy, summary | solution | {"steps": 0, "updates_per_second": None})
            if folder is not None:
                save_part(folder.path / POLICY, policy)
        else:
            assert isinstance(method, Learner)
            if method.needs_model:
                model = model_for_run(data, method.model, seed, model, folder)
            task = build_task(method, data, model, known)
            run = learn(method, data, task, steps, seed, folder, allow_runaway_values)
            summary |= run.summary | _model_summary(model, known)
            run = dataclasses.replace(run, summary=summary, world_model=model)
        if folder is not None:
            folder.update(status="finished", summary=run.summary)
        return run


def _whole(name: str, value: int, low: int) -> int:
    if not (low <= value <= _LARGEST_COUNT and value == int(value)):
        raise InputError(
            f"{name} must be a whole number from {low} to {_LARGEST_COUNT:,}, not {value}"
        )
    return int(value)


def _check_learnable(learner: Learner, data: Dataset) -> None:
    if learner.discount == 1 and not data.terminated.any():
        raise InputError("discount 1 needs episodes that end, and this log has no ending")
    if data.action_space.kind == "discrete" and data.action_space.size > _MOST_ACTION_LABELS:
        raise InputError(
            f"the actions have {data.action_space.size:,} labels, over the limit of "
            f"{_MOST_ACTION_LABELS:,}; if they are amounts, use --action-kind continuous"
        )


def _world(
    method: Method, data: Dataset, model: WorldModel | str | Path | None, known: Known | str | None
) -> tuple[WorldModel | None, Known]:
    if model is None and known is None:
        return None, Known()
    if not (isinstance(method, Learner) and method.needs_model):
        raise InputError(f"{method.name} uses no world model here, so none can be given or known")
    if isinstance(model, str | Path):
        model = load_model(model)
    if model is not None:
        check_fits(model, data, method.model)
    if isinstance(known, str):
        if known not in KNOWN_ENDINGS:
            raise InputError(f"known endings are {', '.join(KNOWN_ENDINGS)}; {known!r} is not one")
        known = KNOWN_ENDINGS[known]
    return model, known or Known()


def _model_summary(model: WorldModel | None, known: Known) -> dict[str, object]:
    if model is None:
        return {}
    return {
        "rewards": "known" if known.reward else "learned",
        "endings": "known" if known.ending else "learned",
        "model": model.errors,
    }
