"""The lines that close a run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from measureprop.app.console import out, ui_command

SCORES = ("cv_accuracy", "dev_accuracy", "test_accuracy", "label_agreement")


def _graph_line(graph: dict[str, float]) -> str:
    line = f"{graph['edges']:,} edges, {graph['components']:,} component(s), "
    line += f"{graph['unreached']:,} unreached"
    if "recall" in graph:
        line += f", neighbour recall {graph['recall']:.3f}"
    return line


def _solver_line(metrics: dict[str, float]) -> str:
    ending = "converged" if metrics["converged"] else "not converged"
    line = f"{metrics['iterations']} iterations, {ending}"
    if "gap" in metrics:
        line += f", objective {metrics['objective']:.6g}, gap at most {metrics['gap']:.2g}"
    return line


def _repeat_lines(repeats: dict[str, Any]) -> dict[str, str]:
    earlier = [f"{name} was {value:.4f}" for name, value in repeats["scores"].items()]
    return {
        "repeats": repeats["folder"],
        "since then": "; ".join(repeats["differences"]) or "the same data, code and versions",
        "scores": ", ".join(earlier) or "the same",
    }


def print_summary(result: dict[str, Any], folder: Path) -> None:
    """`result` is the content of result.json."""
    data, metrics = result["data"], result["metrics"]
    out.print(f"{result['method']} on {data['title']}", style="bold")
    if data["caveat"]:
        out.print(data["caveat"], style="yellow")
    size = f"{data['graph_rows']:,} x {data['columns']}"
    lines = {"rows": f"{size}, {result['labels']['count']:,} labels given"}
    if result["graph"]:
        lines["graph"] = _graph_line(result["graph"])
    if result["chosen"]:
        lines["chosen"] = ", ".join(f"{name}={value}" for name, value in result["chosen"].items())
    if "iterations" in metrics:
        lines["solver"] = _solver_line(metrics)
    for name in SCORES:
        if name in metrics:
            lines[name.replace("_", " ")] = f"{metrics[name]:.4f}"
    if "repeats" in result:
        lines |= _repeat_lines(result["repeats"])
    lines["seconds"] = ", ".join(f"{name} {time:.1f}" for name, time in result["seconds"].items())
    lines["peak memory"] = f"{metrics['peak_memory_mb']:,.0f} MB"
    lines |= result["outputs"]
    lines["run folder"] = str(folder)
    lines["MLflow"] = ui_command(result["mlflow"]["uri"])
    for name, line in lines.items():
        out.print(f"  {name:<15} {line}")
