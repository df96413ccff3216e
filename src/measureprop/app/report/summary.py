"""The lines that close a run."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from measureprop.app.report.console import out, ui_command
from measureprop.utils.text import listed

SCORES = ("cv_accuracy", "dev_accuracy", "test_accuracy", "label_agreement")


def _speech_lines(data: dict[str, Any]) -> dict[str, str]:
    labelled, unlabelled = data["labelled_recordings"], data["unlabelled_recordings"]
    n_found = data["recordings_found"] + len(data.get("left_out_media", []))
    alignments = f"{data['labelled_minutes']:.1f} of {data['minutes']:.1f} minutes labelled"
    if data.get("tiers"):
        alignments += f", tier {listed(list(data['tiers']))}"
    n_unused = sum(map(len, data.get("unused_alignments", {}).values()))
    if n_unused:
        alignments += f", {n_unused:,} unused"
    if data.get("blank_pauses"):
        alignments += f", {data['blank_pauses']:,} quiet blank(s) read as {data['pause_class']}"
    return {
        "recordings": f"{n_found:,} found: {labelled:,} labelled, {unlabelled:,} unlabelled, "
        f"{n_found - labelled - unlabelled:,} left out",
        "alignments": alignments,
        "classes": f"{data['classes']:,}: {listed(list(data['frames_by_class']))}",
    }


def _table_lines(data: dict[str, Any]) -> dict[str, str]:
    roles = {
        "label": [data["label_column"]] if data["label_column"] else [],
        "ids": data["id_columns"],
        "features": data["feature_columns"],
        "categorical": data["categorical_columns"],
        "text": data.get("text_columns"),
        "dates": data["date_columns"],
        "unused": data["unused_columns"],
    }
    lines = {"columns": "; ".join(f"{role} {listed(own)}" for role, own in roles.items() if own)}
    if data["missing_values"]:
        gaps = [f"{name} {count:,}" for name, count in data["missing_values"].items()]
        lines["gaps filled"] = listed(gaps)
    if data["rows_by_class"]:
        lines["classes"] = f"{data['classes']:,}: {listed(list(data['rows_by_class']))}"
    return lines


def _understood_lines(data: dict[str, Any]) -> dict[str, str]:
    """Say how the user's own files were read, so that a misreading shows."""
    if "frames_by_class" in data:
        return _speech_lines(data)
    return _table_lines(data) if "rows_by_class" in data else {}


def _graph_line(graph: dict[str, float]) -> str:
    line = f"{graph['edges']:,} edges, {graph['components']:,} component(s), "
    line += f"{graph['unreached']:,} unreached"
    if graph.get("duplicates"):
        line += f", {graph['duplicates']:,} repeated row(s)"
    if graph.get("zero_rows"):
        line += f", {graph['zero_rows']:,} zero row(s)"
    if "recall" in graph:
        line += f", neighbour recall {graph['recall']:.3f}"
    return line


def _solver_line(metrics: dict[str, float]) -> str:
    ending = "converged" if metrics["converged"] else "not converged"
    line = f"{metrics['iterations']} iterations, {ending}"
    if "gap" in metrics:
        line += f", objective {metrics['objective']:.6g}, gap at most {metrics['gap']:.2g}"
    return line


def _named_scores(metrics: dict[str, float], names: dict[str, str]) -> str:
    return ", ".join(f"{text} {metrics[key]:.4f}" for key, text in names.items() if key in metrics)


def _segments_line(metrics: dict[str, float], prefix: str = "") -> str:
    names = {
        f"{prefix or 'decoded_'}accuracy": "accuracy",
        f"{prefix}phone_error_rate": "phone error rate",
        f"{prefix}boundary_f1": "boundary F1",
        f"{prefix}calibration_error": "calibration error",
    }
    return _named_scores(metrics, names)


def _test_lines(result: dict[str, Any]) -> dict[str, str]:
    metrics = result["metrics"]
    names = {"balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1"}
    if "decoded_accuracy" not in metrics:
        names["calibration_error"] = "calibration error"
    baselines = {"majority_accuracy": "the commonest class"}
    if "supervised_model" in result:
        baselines["supervised_accuracy"] = result["supervised_model"]
    recalls = sorted(result["recall_by_class"].items(), key=lambda item: item[1])
    return {
        "baselines": _named_scores(metrics, baselines),
        "test scores": _named_scores(metrics, names),
        "recall": listed([f"{name} {recall:.2f}" for name, recall in recalls]),
    }


def _print_candidates(result: dict[str, Any]) -> None:
    table = pd.DataFrame(result["candidates"])
    table["chosen"] = np.where(table.method == result["chosen"]["method"], "*", "")
    if "skipped" in table:
        table["skipped"] = table["skipped"].fillna("")
    judged_on = "cross-validation" if "cv_accuracy" in result["metrics"] else "the dev rows"
    if "chosen_on_rows" in result:
        judged_on += f" in a sample of {result['chosen_on_rows']:,} rows"
    out.print(f"Candidates, by {judged_on}", style="bold")
    formats = {"seconds": "{:.1f}".format}
    out.print(table.to_string(index=False, formatters=formats, float_format="%.4f", na_rep="-"))


def _repeat_lines(repeats: dict[str, Any]) -> dict[str, str]:
    earlier = [f"{name} was {value:.4f}" for name, value in repeats["scores"].items()]
    return {
        "repeats": repeats["folder"],
        "since then": "; ".join(repeats["differences"]) or "the same data, code and versions",
        "scores": ", ".join(earlier) or "the same",
    }


def print_summary(result: dict[str, Any], folder: Path) -> None:
    """Print the summary of a run, from the content of its result.json."""
    data, metrics = result["data"], result["metrics"]
    if "candidates" in result:
        _print_candidates(result)
    out.print(f"{result['method']} on {data['title']}", style="bold")
    if data["caveat"]:
        out.print(data["caveat"], style="yellow")
    size = f"{data['graph_rows']:,} x {data['columns']}"
    lines = _understood_lines(data)
    if counts := result.get("transcripts"):
        lines["transcripts"] = (
            f"{counts['aligned']:,} aligned, {counts['not_used']:,} not used, "
            f"{counts['doubtful_places']:,} doubtful place(s)"
        )
    lines["rows"] = f"{size}, {result['labels']['count']:,} labels given"
    if result["graph"]:
        lines["graph"] = _graph_line(result["graph"])
    if result.get("irrelevant_columns"):
        lines["not in graph"] = f"{listed(result['irrelevant_columns'])}: unrelated to the classes"
    if result["chosen"]:
        lines["chosen"] = ", ".join(f"{name}={value}" for name, value in result["chosen"].items())
    if "iterations" in metrics:
        lines["solver"] = _solver_line(metrics)
    for name in SCORES:
        if name in metrics:
            lines[name.replace("_", " ")] = f"{metrics[name]:.4f}"
    if "recall_by_class" in result:
        lines |= _test_lines(result)
    if "decoded_accuracy" in metrics:
        lines["test segments"] = _segments_line(metrics)
    if "aligned_accuracy" in metrics:
        lines["test segments"] += ": for recordings without a transcript"
        lines["test aligned"] = f"{_segments_line(metrics, 'aligned_')}: for those with one"
    if "repeats" in result:
        lines |= _repeat_lines(result["repeats"])
    lines["seconds"] = ", ".join(f"{name} {time:.1f}" for name, time in result["seconds"].items())
    lines["peak memory"] = f"{metrics['peak_memory_mb']:,.0f} MB"
    lines |= result["outputs"]
    lines["run folder"] = str(folder)
    lines["MLflow"] = ui_command(result["mlflow"]["uri"])
    for name, line in lines.items():
        out.print(f"  {name:<15} {line}")
    for note in result.get("notes", []):
        out.print(note, style="yellow")
