"""The summary that the command prints at the end of a run, from the content of result.json.

Its lines are collected as {caption: text}, and those with an empty text are not printed.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from measureprop.app.report.console import format_ui_command, out
from measureprop.utils.text import join_names

MAX_INTERVAL_WIDTH = 0.5  # A secondary score with a wider interval is noise, and is not printed.
MIN_GROUPS_FOR_CLASS_SCORES = 30  # Scores by class need at least this many test rows or groups.
# Other metrics are printed under their own names.
CAPTIONS = {
    "macro_f1": "macro F1",
    "roc_auc": "ROC AUC",
    "boundary_f1": "boundary F1",
    "decoded_accuracy": "accuracy",
    "segment_error_rate": "error rate with pauses",
    "majority_accuracy": "the commonest class",
}
WHISPER_HINT = (  # `python -m benchmarks alignment` measures this.
    "features=whisper, with the extra 'speech', gives better phones and boundaries than these "
    "MFCCs: on the TIMIT sample without transcripts, it makes under half as many phone errors."
)


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _format_with_interval(result: dict[str, Any], metric: str) -> str:
    text = f"{result['metrics'][metric]:.1%}"
    if interval := result["intervals"].get(metric):
        text += f" (95% interval {100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
    return text


def _format_scores(result: dict[str, Any], *metrics: str) -> str:
    """Format those of the metrics that were measured, except any whose interval is too wide."""
    captions = CAPTIONS | {"supervised_accuracy": result.get("supervised_model")}
    shown = []
    for metric in metrics:
        low, high = result["intervals"].get(metric, (0, 0))
        if metric in result["metrics"] and high - low <= MAX_INTERVAL_WIDTH:
            name = metric.removeprefix("aligned_")
            caption = captions.get(name) or name.replace("_", " ")
            shown.append(f"{caption} {_format_with_interval(result, metric)}")
    return ", ".join(shown)


def _format_row_scores(result: dict[str, Any]) -> dict[str, str]:
    n_rows, n_groups = result["test_rows"], result["test_groups"]
    tested = _format_count(n_rows, "labelled row" if result.get("out_of_fold") else "held-out row")
    if n_groups < n_rows:
        tested += f" in {_format_count(n_groups, 'group')}"
    if result.get("out_of_fold"):
        tested += ", each held out in turn"
    lines = {"test accuracy": f"{_format_with_interval(result, 'test_accuracy')} on {tested}"}
    if n_groups >= MIN_GROUPS_FOR_CLASS_SCORES:
        metrics = ("balanced_accuracy", "macro_f1", "roc_auc", "calibration_error")
        lines["test scores"] = _format_scores(result, *metrics)
    return lines


def _format_frame_accuracy(result: dict[str, Any], metric: str, n_recordings: int) -> str:
    tested = _format_count(n_recordings, "held-out recording")
    return f"{_format_with_interval(result, metric)} of the frames in {tested}"


def _format_exported_speech_scores(result: dict[str, Any]) -> dict[str, str]:
    """Format the scores of aligned and of decoded recordings, the more numerous kind first."""
    metrics, exported = result["metrics"], result.get("exported", {"aligned": 0, "decoded": 0})
    decoded, aligned = {}, {}
    if "decoded_accuracy" in metrics and not result.get("only_aligned"):
        line = _format_frame_accuracy(result, "decoded_accuracy", result["test_groups"])
        decoded["test accuracy"] = line + (", without a transcript" if "exported" in result else "")
        decoded["test segments"] = _format_scores(
            result, "phone_error_rate", "boundary_f1", "calibration_error"
        )
    elif exported["decoded"]:  # A text was rejected only after the scores had been measured.
        decoded["test accuracy"] = "not measured without a transcript; export=false measures it"
    if "aligned_accuracy" in metrics and (exported["aligned"] or not exported["decoded"]):
        line = _format_frame_accuracy(result, "aligned_accuracy", result["aligned_test_groups"])
        aligned["test aligned"] = f"{line}, aligned to a transcript"
        aligned["aligned phones"] = _format_scores(
            result, "aligned_phone_error_rate", "aligned_boundary_f1"
        )
    elif exported["aligned"]:
        aligned["test aligned"] = "not measured, as no held-out recording has a transcript"
    return aligned | decoded if exported["aligned"] > exported["decoded"] else decoded | aligned


def _format_headline_scores(result: dict[str, Any]) -> dict[str, str]:
    """Return the lines that open the summary. The first estimates the output's accuracy."""
    metrics = result["metrics"]
    if "label_agreement" in metrics:
        return {"label agreement": f"{metrics['label_agreement']:.1%} of the given labels"}
    if "aligned_test_groups" in result:
        return _format_exported_speech_scores(result)
    if "test_accuracy" not in metrics:
        is_fitted = not result["config"].get("load_model")
        return {"accuracy": "not measured, as no labels were held out"} if is_fitted else {}
    if "decoded_accuracy" not in metrics:
        return _format_row_scores(result)
    if "frames_by_class" in result["data"]:
        return _format_exported_speech_scores(result)
    return {  # A speech benchmark opens with the paper's score, the accuracy before decoding.
        "test accuracy": _format_frame_accuracy(result, "test_accuracy", result["test_groups"]),
        "test segments": _format_scores(result, "decoded_accuracy", "segment_error_rate"),
    }


def _format_method_scores(result: dict[str, Any]) -> dict[str, str]:
    """Return the lines that help to compare the method with others and to choose its settings."""
    metrics, lines = result["metrics"], {}
    if "dev_accuracy" in metrics:
        lines["dev accuracy"] = f"{metrics['dev_accuracy']:.1%}"
    if "cv_accuracy" in metrics and not result.get("out_of_fold"):
        lines["cv accuracy"] = f"{metrics['cv_accuracy']:.1%}"
    if "test_accuracy" not in metrics:
        return lines
    lines["baselines"] = _format_scores(result, "majority_accuracy", "supervised_accuracy")
    if "frames_by_class" in result["data"]:
        lines["baselines"] += f"; the method before decoding {metrics['test_accuracy']:.1%}"
    if "decoded_accuracy" in metrics or result["test_groups"] >= MIN_GROUPS_FOR_CLASS_SCORES:
        recalls = sorted(result["recall_by_class"].items(), key=lambda item: item[1])
        lines["recall"] = join_names([f"{name} {recall:.0%}" for name, recall in recalls])
    return lines


def _describe_corpus(data: dict[str, Any]) -> dict[str, str]:
    labelled, unlabelled = data["labelled_recordings"], data["unlabelled_recordings"]
    n_found = data["recordings_found"] + len(data.get("left_out_media", []))
    alignments = f"{data['labelled_minutes']:.1f} of {data['minutes']:.1f} minutes labelled"
    if data.get("tiers"):
        alignments += f", tier {join_names(list(data['tiers']))}"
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
        "classes": f"{data['classes']:,}: {join_names(list(data['frames_by_class']))}",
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
        "columns": "; ".join(
            f"{role} {join_names(names)}" for role, names in roles.items() if names
        )
    }
    if data["missing_values"]:
        gaps = [f"{name} {count:,}" for name, count in data["missing_values"].items()]
        lines["gaps filled"] = join_names(gaps)
    if data["rows_by_class"]:
        lines["classes"] = f"{data['classes']:,}: {join_names(list(data['rows_by_class']))}"
    return lines


def _describe_transcripts(counts: dict[str, int], *, is_fitted: bool) -> str:
    line = f"{counts['aligned']:,} aligned"
    if counts["unchecked"]:
        line += ", but the texts don't seem to fit the recordings (see below)"
    elif counts["doubted"]:
        consequence = ", and kept out of training" if is_fitted else ""
        line += f" ({counts['doubted']:,} doubted{consequence})"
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
    ending = "stopped at mean_tol" if "stopped_on_mean" in metrics else "converged"
    ending = ending if metrics["converged"] else "not converged"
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
        lines["not in graph"] = (
            f"{join_names(result['irrelevant_columns'])}: unrelated to the classes"
        )
    lines["chosen"] = _describe_choice(result)
    if "iterations" in metrics:
        lines["solver"] = _describe_solver(metrics)
    own = (name for name in metrics if name.startswith("fit."))
    lines["own metrics"] = join_names([f"{name} {metrics[name]:.4g}" for name in own])
    return lines | _format_method_scores(result)


def _labels_own_speech_by_mfcc(config: dict[str, Any]) -> bool:
    names = config["dataset"].get("name"), config["features"].get("name")
    return names == ("speech", "mfcc") and not config.get("load_model")


def print_summary(result: dict[str, Any], folder: Path) -> None:
    data, seconds, uses_method = result["data"], result["seconds"], not result.get("only_aligned")
    method = result["method"] if uses_method else "alignment"
    out.print(f"{method} on {data['title']}", style="bold")
    if data["caveat"]:
        out.print(data["caveat"], style="yellow")
    lines = _format_headline_scores(result)
    # Say how the user's files were read, so that the user can notice a misreading.
    if "frames_by_class" in data:
        lines |= _describe_corpus(data)
    elif "rows_by_class" in data:
        lines |= _describe_table(data)
    if (names := result.get("model_classes")) and "label_agreement" not in result["metrics"]:
        lines["classes"] = f"{len(names):,} in the model: {join_names(names)}"
    if counts := result.get("transcripts"):
        is_fitted = not result["config"].get("load_model")
        lines["transcripts"] = _describe_transcripts(counts, is_fitted=is_fitted)
    if uses_method:
        lines |= _describe_fit(result)
    if "repeats" in result:
        lines |= _describe_repeat(result["repeats"])
    by_stage = ", ".join(f"{name} {time:.1f}" for name, time in seconds.items())
    lines["seconds"] = by_stage if uses_method else f"{sum(seconds.values()):.1f}"
    lines["peak memory"] = f"{result['metrics']['peak_memory_mb']:,.0f} MB"
    lines |= result["outputs"]
    lines["run folder"] = str(folder)
    if uri := result["mlflow"]["uri"]:
        lines["MLflow"] = format_ui_command(uri)
    for name, line in lines.items():
        if line:
            out.print(f"  {name:<15} {line}")
    if "candidates" in result and uses_method:
        _print_candidates(result)
    for note in result.get("notes", []):
        out.print(note, style="yellow")
    if _labels_own_speech_by_mfcc(result["config"]):
        out.print(WHISPER_HINT)
