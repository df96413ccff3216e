"""Which speech an experiment runs on: the paper's own where it is to be had."""

from __future__ import annotations

import os

from experiments.lab import Lab

# The paper normalises no speaker. Its printed similarity fails; see the experiment `causes`.
PAPER_GRAPH = ["~tuned", "features.normalize=none", "graph.metric=euclidean", "graph.bandwidth=rms"]
OWN_TREE_CAVEAT = "Not Switchboard, and scored against its own alignments."
SWITCHBOARD_OPTIONS = {"stp_root": "STP_ROOT", "segments": "STP_SEGMENTS"}


def by_speaker(lab: Lab) -> list[str]:
    """The TIMIT corpus, else the aligned part of Mini LibriSpeech, else the TIMIT sample."""
    if not os.environ.get("TIMIT_ROOT"):
        lab.skip("the TIMIT corpus (LDC93S1). Set TIMIT_ROOT to it.")
        if not lab.quick:
            with lab.if_available("Mini LibriSpeech"):
                data = ["dataset=librispeech", "dataset.include_unaligned=false"]
                lab.job(*data, *PAPER_GRAPH)
                return data
    return ["dataset=timit"]


def with_unlabelled_speech(lab: Lab) -> dict[str, list[str]]:
    """Switchboard, else the tree `speech_root`, else Mini LibriSpeech; by how much is labelled."""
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
