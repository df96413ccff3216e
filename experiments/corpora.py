"""Choosing an experiment's corpus: the paper's if it is available, or else a substitute."""

from __future__ import annotations

import os

from experiments.lab import Lab

# The paper normalises no speaker. Its printed similarity fails; see the experiment `causes`.
PAPER_GRAPH = ["~tuned", "features.normalize=none", "graph.metric=euclidean", "graph.bandwidth=rms"]
OWN_TREE_CAVEAT = "Not Switchboard, and scored against its own alignments."
SWITCHBOARD_OPTIONS = {"stp_root": "STP_ROOT", "segments": "STP_SEGMENTS"}


def choose_timit_like_corpus(lab: Lab) -> list[str]:
    """Return overrides for TIMIT, or else aligned Mini LibriSpeech, or else the TIMIT sample."""
    if not os.environ.get("TIMIT_ROOT"):
        lab.skip("the TIMIT corpus (LDC93S1). Set TIMIT_ROOT to it.")
        if not lab.quick:
            with lab.if_available("Mini LibriSpeech"):
                data = ["dataset=librispeech", "dataset.include_unaligned=false"]
                lab.job(*data, *PAPER_GRAPH)
                return data
    return ["dataset=timit"]


def choose_switchboard_like_corpus(lab: Lab) -> dict[str, list[str]]:
    """Return overrides for each amount of labels: Switchboard, `speech_root` or LibriSpeech."""
    if root := os.environ.get("SWITCHBOARD_ROOT"):
        data = ["dataset=switchboard", f"dataset.root='{root}'"]
        for key, name in SWITCHBOARD_OPTIONS.items():
            if name in os.environ:
                data.append(f"dataset.{key}='{os.environ[name]}'")
        return {"all labels": data}
    lab.skip(
        "Switchboard (LDC97S62, with STP labels). Set SWITCHBOARD_ROOT, "
        "and STP_ROOT if the labels lie elsewhere."
    )
    if lab.speech_root:
        tree = [f"dataset.root='{lab.speech_root}'", f"dataset.caveat='{OWN_TREE_CAVEAT}'"]
        return {"all labels": ["dataset=speech", "dataset.transcripts=none", "features=plp", *tree]}
    if lab.quick:
        lab.skip("its stand-in. The quick form needs speech_root=, a tree for dataset=speech.")
        return {}
    return {
        f"{minutes} minutes labelled": [
            "dataset=librispeech_utterances",
            f"dataset.labelled_minutes={minutes}",
        ]
        for minutes in (10, 75)
    }
