"""The report's figures: small images that wrap to fit any screen."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from chary.runs.metrics import Row

Images = list[tuple[str, str]]
"""Each image's description, and its data URL."""

_OURS, _LOGGED, _WARNING = "#1f6fb2", "#6b7280", "#c2571a"
_STYLE = {
    "text.parse_math": False,  # A column's name is text, dollar signs and all.
    "svg.fonttype": "none",
    "svg.hashsalt": "chary",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}
_LONGEST_TITLE = 52


def of_findings(findings: dict[str, Any]) -> dict[str, Images]:
    forecasts = (findings.get("forecasts") or {}).items()
    return {
        "forecasts": [
            _image(f"{name}: {what}", draw, numbers)
            for name, numbers in forecasts
            for what, draw in (("one forecast", _forecast), ("typical error", _forecast_error))
        ],
        "actions": [_image(name, _actions, both) for name, both in findings["actions"].items()],
        "uncertain": [
            _image(name, _uncertain, bins) for name, bins in findings.get("uncertain", {}).items()
        ],
        "settings": list(_setting_effects(findings)),
    }


def of_training(metrics: list[Row]) -> dict[str, Images]:
    def curve(axes: Axes, name: str) -> None:
        axes.plot([row["step"] for row in metrics], [row[name] for row in metrics], ".-", c=_OURS)
        axes.set_xlabel("updates")

    names = [name for name in metrics[0] if name != "step"] if metrics else []
    return {"training": [_image(name.replace("_", " "), curve, name) for name in names]}


def _image(title: str, draw: Callable[[Axes, Any], None], numbers: Any) -> tuple[str, str]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure, file = Figure(figsize=(4.3, 2.9), layout="constrained"), io.BytesIO()
        axes = figure.subplots()
        axes.set_title(title if len(title) <= _LONGEST_TITLE else f"{title[:30]}…{title[-20:]}")
        draw(axes, numbers)
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=3, fontsize=8)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
    return title, f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def _forecast(axes: Axes, numbers: dict[str, Any]) -> None:
    axes.plot(np.transpose(numbers["members"]), color=_OURS, lw=0.8)[0].set_label("each model")
    axes.plot(numbers["logged"], ".-", color=_LOGGED, label="what happened")
    axes.set_xlabel("steps ahead")


def _forecast_error(axes: Axes, numbers: dict[str, Any]) -> None:
    axes.plot(numbers["error"], color=_OURS, label="the models")
    axes.plot(numbers["unchanged_error"], "--", color=_LOGGED, label="guessing no change")
    axes.set(xlabel="steps ahead", ylabel="root mean square error")


def _actions(axes: Axes, both: dict[str, Any]) -> None:
    if "labels" not in both:
        axes.scatter(both["logged"], both["chosen"], s=9, color=_OURS, alpha=0.5, linewidths=0)
        axes.axline((np.mean(both["logged"]),) * 2, slope=1, color=_LOGGED, lw=0.8)
        axes.set(xlabel="logged action", ylabel="the policy's action")
        return
    places = np.arange(len(both["labels"]))
    axes.barh(places - 0.2, both["logged"], 0.4, color=_LOGGED, label="logged")
    axes.barh(places + 0.2, both["chosen"], 0.4, color=_OURS, label="the policy")
    axes.set_yticks(places, [label[:24] for label in both["labels"]])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("share of steps")


def _uncertain(axes: Axes, bins: dict[str, Any]) -> None:
    shares = np.divide(bins["rows"], sum(bins["rows"]))
    axes.stairs(shares, bins["edges"], fill=True, color="#d5d9df", label="share of the log")
    axes.stairs(bins["uncovered"], bins["edges"], color=_WARNING, lw=1.6, label="uncertain there")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _setting_effects(findings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    rows = [row | findings["settings"][row["name"]] for row in findings["candidates"]]
    learned = [row for row in rows if "discount" in row]
    if learned:
        yield _image("Guidance discount", _discount_effect, learned)
    if looking := [row for row in learned if "lookahead" in row]:
        yield _image("Lookahead of LP-MDP", _lookahead_effect, looking)


def _discount_effect(axes: Axes, rows: list[dict[str, Any]]) -> None:
    """Each algorithm's best-scoring candidate at each discount. The rows come best first."""
    discounts = sorted({row["discount"] for row in rows})
    best: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows:
        best[row["algorithm"]].setdefault(discounts.index(row["discount"]), row["estimate"])
    for algorithm, gains in sorted(best.items()):
        axes.plot(*np.transpose(sorted(gains.items())), "o-", ms=4, lw=1, label=algorithm)
    axes.set_xticks(range(len(discounts)), [f"{discount:g}" for discount in discounts])
    axes.axhline(0, color=_LOGGED, lw=0.8)
    axes.set(xlabel="discount in training", ylabel="gain")


def _lookahead_effect(axes: Axes, rows: list[dict[str, Any]]) -> None:
    """The candidates that differ from one without lookahead in nothing else."""
    halting = min(rows, key=lambda row: row["lookahead"])
    alike = [row for row in rows if all(row[n] == halting[n] for n in ("discount", "threshold"))]
    steps, gain, low, high = np.transpose(
        [[row[name] for name in ("lookahead", "estimate", "low", "high")] for row in alike]
    )
    axes.errorbar(steps, gain, [gain - low, high - gain], fmt="o", color=_OURS, capsize=3)
    axes.axhline(0, color=_LOGGED, lw=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="steps of lookahead (0 is MOReL)", ylabel="gain", xmargin=0.3)
