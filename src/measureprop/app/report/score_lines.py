"""The lines of a run's summary that say how accurate it is, from the content of result.json."""

from typing import Any

from measureprop.utils.text import listed

MAX_INTERVAL_WIDTH = 0.5  # A secondary score with a wider interval is noise, and is not printed.
MIN_UNITS_FOR_CLASS_SCORES = 30  # Scores by class need at least this many test rows or groups.


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _format_with_interval(result: dict[str, Any], metric: str) -> str:
    text = f"{result['metrics'][metric]:.1%}"
    if interval := result["intervals"].get(metric):
        text += f" (95% interval {100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
    return text


def _format_scores(result: dict[str, Any], names: dict[str, str]) -> str:
    """Format the metrics that `names` maps to captions, except any whose interval is too wide."""
    shown = []
    for metric, name in names.items():
        low, high = result["intervals"].get(metric, (0, 0))
        if metric in result["metrics"] and high - low <= MAX_INTERVAL_WIDTH:
            shown.append(f"{name} {_format_with_interval(result, metric)}")
    return ", ".join(shown)


def _format_segment_scores(result: dict[str, Any], prefix: str) -> str:
    names = {f"{prefix}phone_error_rate": "phone error rate", f"{prefix}boundary_f1": "boundary F1"}
    return _format_scores(result, names)


def _format_row_scores(result: dict[str, Any]) -> dict[str, str]:
    n_rows, n_groups = result["test_rows"], result["test_groups"]
    tested = _format_count(n_rows, "labelled row" if result.get("out_of_fold") else "held-out row")
    if n_groups < n_rows:
        tested += f" in {_format_count(n_groups, 'group')}"
    if result.get("out_of_fold"):
        tested += ", each held out in turn"
    names = {
        "balanced_accuracy": "balanced accuracy",
        "macro_f1": "macro F1",
        "roc_auc": "ROC AUC",
        "calibration_error": "calibration error",
    }
    is_enough = n_groups >= MIN_UNITS_FOR_CLASS_SCORES
    return {
        "test accuracy": f"{_format_with_interval(result, 'test_accuracy')} on {tested}",
        "test scores": _format_scores(result, names) if is_enough else "",
    }


def _format_frame_accuracy(result: dict[str, Any], metric: str, n_recordings: int) -> str:
    tested = _format_count(n_recordings, "held-out recording")
    return f"{_format_with_interval(result, metric)} of the frames in {tested}"


def _format_benchmark_speech_scores(result: dict[str, Any]) -> dict[str, str]:
    """Format the scores of a benchmark, first the paper's: frame accuracy before decoding."""
    names = {"decoded_accuracy": "accuracy", "segment_error_rate": "error rate with pauses"}
    return {
        "test accuracy": _format_frame_accuracy(result, "test_accuracy", result["test_groups"]),
        "test segments": _format_scores(result, names),
    }


def _format_exported_speech_scores(result: dict[str, Any]) -> dict[str, str]:
    """Format the scores of aligned and of decoded recordings, the more numerous kind first."""
    metrics, exported = result["metrics"], result.get("exported", {"aligned": 0, "decoded": 0})
    decoded, aligned = {}, {}
    if not result.get("only_aligned"):
        line = _format_frame_accuracy(result, "decoded_accuracy", result["test_groups"])
        decoded["test accuracy"] = line + (", without a transcript" if "exported" in result else "")
        calibration = _format_scores(result, {"calibration_error": "calibration error"})
        decoded["test segments"] = ", ".join(
            filter(None, [_format_segment_scores(result, ""), calibration])
        )
    if "aligned_accuracy" in metrics and (exported["aligned"] or not exported["decoded"]):
        line = _format_frame_accuracy(result, "aligned_accuracy", result["aligned_test_groups"])
        aligned["test aligned"] = f"{line}, aligned to a transcript"
        aligned["aligned phones"] = _format_segment_scores(result, "aligned_")
    elif exported["aligned"]:
        aligned["test aligned"] = "not measured, as no held-out recording has a transcript"
    return aligned | decoded if exported["aligned"] > exported["decoded"] else decoded | aligned


def format_headline_scores(result: dict[str, Any]) -> dict[str, str]:
    """Return the lines that open the summary. The first estimates the output's accuracy."""
    metrics = result["metrics"]
    if "label_agreement" in metrics:
        return {"label agreement": f"{metrics['label_agreement']:.1%} of the given labels"}
    if "test_accuracy" not in metrics:
        is_fitted = not result["config"].get("load_model")
        return {"accuracy": "not measured, as no labels were held out"} if is_fitted else {}
    if "decoded_accuracy" not in metrics:
        return _format_row_scores(result)
    if "frames_by_class" in result["data"]:
        return _format_exported_speech_scores(result)
    return _format_benchmark_speech_scores(result)


def format_method_scores(result: dict[str, Any]) -> dict[str, str]:
    """Return the lines that help to compare the method with others and to choose its settings."""
    metrics, lines = result["metrics"], {}
    if "dev_accuracy" in metrics:
        lines["dev accuracy"] = f"{metrics['dev_accuracy']:.1%}"
    if "cv_accuracy" in metrics and not result.get("out_of_fold"):
        lines["cv accuracy"] = f"{metrics['cv_accuracy']:.1%}"
    if "test_accuracy" not in metrics:
        return lines
    baselines = {"majority_accuracy": "the commonest class"}
    if "supervised_model" in result:
        baselines["supervised_accuracy"] = result["supervised_model"]
    lines["baselines"] = _format_scores(result, baselines)
    if "frames_by_class" in result["data"]:
        lines["baselines"] += f"; the method before decoding {metrics['test_accuracy']:.1%}"
    if "decoded_accuracy" in metrics or result["test_groups"] >= MIN_UNITS_FOR_CLASS_SCORES:
        recalls = sorted(result["recall_by_class"].items(), key=lambda item: item[1])
        lines["recall"] = listed([f"{name} {recall:.0%}" for name, recall in recalls])
    return lines
