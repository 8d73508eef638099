"""Filling the page from a run folder alone."""

import json
from pathlib import Path
from typing import Any

import jinja2

from chary.core.files import atomic
from chary.report import figures
from chary.runs.folder import FINDINGS, METRICS, REPORT, read_manifest
from chary.runs.metrics import read_metrics
from chary.runs.tensors import reading


def write_report(run: str | Path) -> Path:
    """Write the run's `report.html`, which needs no other file and no network."""
    folder, manifest = Path(run), read_manifest(run)
    summary, findings = manifest.get("summary") or {}, None
    if (folder / FINDINGS).exists():
        with reading(folder / FINDINGS):
            findings = json.loads((folder / FINDINGS).read_text(encoding="utf-8"))
    metrics = read_metrics(folder) if (folder / METRICS).exists() else []

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("chary.report", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "percent": "{:.0%}".format}
    page = pages.get_template("page.html").render(
        name=folder.resolve().name,
        manifest=manifest,
        data=manifest["data"],
        summary=summary,
        findings=findings,
        sentence=verdict_sentence(summary) if findings else None,
        figures=figures.of_findings(findings) if findings else figures.of_training(metrics),
    )
    with atomic(folder / REPORT) as partial:
        partial.write_text(page, encoding="utf-8")
    return folder / REPORT


def number(value: Any, sign: str = "") -> str:
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    whole = isinstance(value, int) or abs(value) >= 1000
    return format(value, f"{sign},.0f" if whole else f"{sign}.4g")


def verdict_sentence(summary: dict[str, Any]) -> str:
    gain, logged = summary["gain"], summary["logged_value"]
    estimate, low, high = (
        number(float(f"{gain[end]:.3g}"), "+") for end in ("estimate", "low", "high")
    )
    share = f", or {abs(gain['estimate'] / logged):.0%} of today's return" if logged else ""
    subject = "A copy of today's controller" if summary["algorithm"] == "bc" else "The new policy"
    if summary["verdict"] == "better":
        return (
            f"{subject} does better than the logged controller: it gains {estimate[1:]}{share} "
            f"(90% interval {low} to {high})."
        )
    if summary["verdict"] == "worse":
        return (
            "Keep today's controller: no candidate was shown to beat it, and even its copy loses "
            f"{estimate[1:]}{share} (90% interval {low} to {high})."
        )
    return (
        "Keep today's controller: the log does not show that any candidate beats it. The policy "
        f"is a copy of it, with a gain of {estimate} (90% interval {low} to {high})."
    )
