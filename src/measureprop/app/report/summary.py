"""The summary that the command prints at the end of a run."""

from pathlib import Path
from typing import Any

import pandas as pd

from measureprop.app.report.console import format_ui_command, out
from measureprop.app.report.score_lines import format_headline_scores, format_method_scores
from measureprop.utils.text import listed


def _describe_corpus(data: dict[str, Any]) -> dict[str, str]:
    labelled, unlabelled = data["labelled_recordings"], data["unlabelled_recordings"]
    n_found = data["recordings_found"] + len(data.get("left_out_media", []))
    alignments = f"{data['labelled_minutes']:.1f} of {data['minutes']:.1f} minutes labelled"
    if data.get("tiers"):
        alignments += f", tier {listed(list(data['tiers']))}"
    n_unused = sum(map(len, data.get("unused_alignments", {}).values()))
    if n_unused:
        alignments += f", {n_unused:,} unused"
    if data.get("repeated_recordings"):
        alignments += f", {data['repeated_recordings']:,} repeated recording(s) left out of scoring"
    if data.get("blank_pauses"):
        alignments += f", {data['blank_pauses']:,} quiet blank(s) read as {data['pause_class']}"
    return {
        "recordings": f"{n_found:,} found: {labelled:,} labelled, {unlabelled:,} unlabelled, "
        f"{n_found - labelled - unlabelled:,} left out",
        "alignments": alignments,
        "classes": f"{data['classes']:,}: {listed(list(data['frames_by_class']))}",
    }


def _describe_table(data: dict[str, Any]) -> dict[str, str]:
    roles = {
        "label": [data["label_column"]] if data["label_column"] else [],
        "ids": data["id_columns"],
        "features": data["feature_columns"],
        "categorical": data["categorical_columns"],
        "text": data.get("text_columns"),
        "dates": data["date_columns"],
        "unused": data["unused_columns"],
    }
    lines = {
        "columns": "; ".join(f"{role} {listed(names)}" for role, names in roles.items() if names)
    }
    if data["missing_values"]:
        gaps = [f"{name} {count:,}" for name, count in data["missing_values"].items()]
        lines["gaps filled"] = listed(gaps)
    if data["rows_by_class"]:
        lines["classes"] = f"{data['classes']:,}: {listed(list(data['rows_by_class']))}"
    return lines


def _describe_input(data: dict[str, Any]) -> dict[str, str]:
    """Describe how the user's files were read, so that the user can notice a misreading."""
    if "frames_by_class" in data:
        return _describe_corpus(data)
    return _describe_table(data) if "rows_by_class" in data else {}


def _describe_transcripts(counts: dict[str, int]) -> str:
    line = f"{counts['aligned']:,} aligned"
    if counts["unchecked"]:
        line += ", but the texts don't seem to fit the recordings (see below)"
    elif counts["doubted"]:
        line += f" ({counts['doubted']:,} doubted, and kept out of training)"
    return (
        f"{line}, {counts['not_used']:,} not used, {counts['doubtful_places']:,} doubtful place(s)"
    )


def _describe_graph(graph: dict[str, float]) -> str:
    line = f"{graph['edges']:,} edges, {graph['components']:,} component(s), "
    line += f"{graph['unreached']:,} unreached"
    if graph.get("duplicates"):
        line += f", {graph['duplicates']:,} repeated row(s)"
    if graph.get("zero_rows"):
        line += f", {graph['zero_rows']:,} zero row(s)"
    if "recall" in graph:
        line += f", neighbour recall {graph['recall']:.3f}"
    return line


def _describe_solver(metrics: dict[str, float]) -> str:
    ending = "converged" if metrics["converged"] else "not converged"
    line = f"{metrics['iterations']} iterations, {ending}"
    if "gap" in metrics:
        line += f", objective {metrics['objective']:.6g}, gap at most {metrics['gap']:.2g}"
    return line


def _print_candidates(result: dict[str, Any]) -> None:
    table = pd.DataFrame(result["candidates"])
    if "skipped" in table:
        table["skipped"] = table["skipped"].fillna("")
    validation = "cross-validation" if "cv_accuracy" in result["metrics"] else "the dev rows"
    if "chosen_on_rows" in result:
        validation += f" in a sample of {result['chosen_on_rows']:,} rows"
    out.print(f"Candidates, by {validation}", style="bold")
    shares = dict.fromkeys(("balanced_accuracy", "accuracy", "weight"), "{:.1%}".format)
    formats = {"seconds": "{:.1f}".format} | shares
    out.print(table.to_string(index=False, formatters=formats, float_format="%.3f", na_rep="-"))


def _describe_repeat(repeats: dict[str, Any]) -> dict[str, str]:
    earlier = [f"{name} was {value:.4f}" for name, value in repeats["scores"].items()]
    return {
        "repeats": repeats["folder"],
        "since then": "; ".join(repeats["differences"]) or "the same data, code and versions",
        "scores": ", ".join(earlier) or "the same",
    }


def _describe_choice(result: dict[str, Any]) -> str:
    blended = [row for row in result.get("candidates", []) if row.get("weight")]
    if len(blended) < 2:
        return ", ".join(f"{name}={value}" for name, value in result["chosen"].items())
    blended.sort(key=lambda row: -row["weight"])
    return "a blend of " + ", ".join(f"{row['method']} {row['weight']:.0%}" for row in blended)


def _describe_fit(result: dict[str, Any]) -> dict[str, str]:
    data, metrics = result["data"], result["metrics"]
    size = f"{data['graph_rows']:,} x {data['columns']}"
    lines = {"rows": f"{size}, {result['labels']['count']:,} labels given"}
    if result["graph"]:
        lines["graph"] = _describe_graph(result["graph"])
    if result.get("irrelevant_columns"):
        lines["not in graph"] = f"{listed(result['irrelevant_columns'])}: unrelated to the classes"
    lines["chosen"] = _describe_choice(result)
    if "iterations" in metrics:
        lines["solver"] = _describe_solver(metrics)
    return lines | format_method_scores(result)


def print_summary(result: dict[str, Any], folder: Path) -> None:
    """Print the summary of a run, from the content of its result.json."""
    data, seconds, uses_method = result["data"], result["seconds"], not result.get("only_aligned")
    out.print(
        f"{result['method'] if uses_method else 'alignment'} on {data['title']}", style="bold"
    )
    if data["caveat"]:
        out.print(data["caveat"], style="yellow")
    lines = format_headline_scores(result) | _describe_input(data)
    if counts := result.get("transcripts"):
        lines["transcripts"] = _describe_transcripts(counts)
    if uses_method:
        lines |= _describe_fit(result)
    if "repeats" in result:
        lines |= _describe_repeat(result["repeats"])
    by_stage = ", ".join(f"{name} {time:.1f}" for name, time in seconds.items())
    lines["seconds"] = by_stage if uses_method else f"{sum(seconds.values()):.1f}"
    lines["peak memory"] = f"{result['metrics']['peak_memory_mb']:,.0f} MB"
    lines |= result["outputs"]
    lines["run folder"] = str(folder)
    lines["MLflow"] = format_ui_command(result["mlflow"]["uri"])
    for name, line in lines.items():
        if line:
            out.print(f"  {name:<15} {line}")
    if "candidates" in result and uses_method:
        _print_candidates(result)
    for note in result.get("notes", []):
        out.print(note, style="yellow")
