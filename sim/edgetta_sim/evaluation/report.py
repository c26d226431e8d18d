"""The results as JSON, and as one HTML file that needs nothing else."""

import io
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgetta_shared.files import write_output
from edgetta_sim.evaluation.scoring import Results, recall_table, table

_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "edgetta",
    "text.parse_math": False,
}
_MOST_NAMED_SEGMENTS = 8
_CHARTS = (
    ("accuracy", "Accuracy", "%", "Of the answer given when each frame arrived."),
    (
        "entropy",
        "Entropy",
        "nats",
        "Lower is surer, which is not the same as right: entropy that falls with accuracy is "
        "collapse.",
    ),
    ("parameter_change", "Parameter change", "‖θ − θ0‖", "How far learning has moved the model."),
    (
        "gate",
        "The gate R",
        "R",
        "How far the source model is trusted on the uploaded samples. It has a value only while "
        "a model learned with the gate is answering.",
    ),
    ("bytes_up", "Bytes", "MB so far", "Up as a solid line, and down as a dotted one."),
)


def write_report(results: Results, folder: Path) -> Path:
    """Write results.json and report.html, and return the path of the report."""
    write_output(folder / "results.json", json.dumps(asdict(results), indent=1).encode())
    with matplotlib.rc_context(_STYLE):
        charts = [(title, note, _curves(results, key, unit)) for key, title, unit, note in _CHARTS]
        if len(results.arms) > 2:
            charts.insert(0, ("Accuracy for the bytes", "Up and left is better.", _costs(results)))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgetta_sim.evaluation", "."), autoescape=True
    )
    page = environment.get_template("report.html.jinja")
    html = page.render(
        results=results, table=table(results), recalls=recall_table(results), charts=charts
    )
    write_output(folder / "report.html", html.encode(errors="replace"))
    return folder / "report.html"


def _colour(index: int) -> str:
    return f"C{index - 1}" if index else "0.55"


def _curves(results: Results, key: str, unit: str) -> str:
    figure = Figure((9, 2.5), layout="constrained")
    axes = figure.subplots()
    scale = 1e-6 if key == "bytes_up" else 1.0
    for index, arm in enumerate(results.arms):
        values = scale * np.array(arm.curves[key], float)
        axes.plot(results.curve_frames, values, color=_colour(index), label=arm.name)
        if key == "bytes_up":
            down = scale * np.array(arm.curves["bytes_down"], float)
            axes.plot(results.curve_frames, down, color=_colour(index), linestyle=":")
    top = {"accuracy": 101, "gate": 1.01}.get(key)
    axes.set(xlim=(0, results.frames), ylim=(0, top), xlabel="frame", ylabel=unit)
    _mark_segments(axes, results)
    figure.legend(loc="outside lower center", ncols=4)
    return _svg(figure)


def _mark_segments(axes: Axes, results: Results) -> None:
    for segment in results.segments[1::2]:
        axes.axvspan(segment.start, segment.end, color="0.95", zorder=0)
    if len(results.segments) <= _MOST_NAMED_SEGMENTS:
        for segment in results.segments:
            middle = (segment.start + segment.end) / 2
            axes.text(middle, 1.03, segment.name, ha="center", transform=axes.get_xaxis_transform())


def _costs(results: Results) -> str:
    figure = Figure((9, 3.5), layout="constrained")
    axes = figure.subplots()
    for index, arm in enumerate(results.arms):
        axes.scatter(arm.totals["bytes_up"] / 1e6, arm.accuracy, c=_colour(index), label=arm.name)
    axes.set(xlabel="MB uploaded", ylabel="%")
    figure.legend(loc="outside right center")
    return _svg(figure)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
