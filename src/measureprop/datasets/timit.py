"""TIMIT: the full corpus in any of its layouts, or LDC's 16-speaker sample."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import PositiveFloat

from measureprop.core.dataset import DEV, POOL, TEST
from measureprop.features.loading import existing_folder
from measureprop.speech.corpus.files import list_files
from measureprop.speech.corpus.parsed import ParsedCorpus, SpeakerSplit, SpeechSource
from measureprop.speech.formats.audio import PREFERRED_SUFFIXES
from measureprop.speech.formats.label_files import read_alignments
from measureprop.speech.formats.phones import FOLD_48_TO_39, FOLD_61_TO_48, PHONES_48, PHONES_61
from measureprop.speech.recording import Recording
from measureprop.utils.checks import InputError, setting

# The core test set is from the corpus's testset.doc; the dev set is that of Kaldi's TIMIT recipe.
CORE_TEST = frozenset(
    """mdab0 mwbt0 felc0 mtas1 mwew0 fpas0 mjmp0 mlnt0 fpkt0 mlll0 mtls0 fjlm0
    mbpm0 mklt0 fnlp0 mcmj0 mjdh0 fmgd0 mgrt0 mnjm0 fdhc0 mjln0 mpam0 fmld0""".split()  # noqa: SIM905
)
STANDARD_DEV = frozenset(
    """faks0 fdac1 fjem0 mgwt0 mjar0 mmdb1 mmdm2 mpdf0 fcmh0 fkms0 mbdg0 mbwm0 mcsh0
    fadg0 fdms0 fedw0 mgjf0 mglb0 mrtk0 mtaa0 mtdt0 mthc0 mwjg0 fnmr0 frew0 fsem0
    mbns0 mmjr0 mdls0 mdlf0 mdvc0 mers0 fmah0 fdrw0 mrcs0 mrjm4 fcal1 mmwh0 fjsj0
    majc0 mjsw0 mreb0 fgjd0 fjmg0 mroa0 mteb0 mjfc0 mrjr0 fmml0 mrws1""".split()  # noqa: SIM905
)
SAMPLE_TRAIN = "mcpm0 faem0 falk0 madc0 falr0 mbgt0 fapb0 mbma1 madd0 fbcg1 mbcg0"
SAMPLE_ROLES = dict.fromkeys(SAMPLE_TRAIN.split(), POOL) | dict.fromkeys(("marc0", "ftlg0"), DEV)
SAMPLE_ROLES |= dict.fromkeys(("fvmh0", "maeb0", "fblv0"), TEST)
FULL_SPEAKER_COUNTS = [462, 50, 24]  # train, dev and test
BUNDLED_SAMPLE = Path(__file__).resolve().parents[3] / "data" / "timit-sample"
EXPECTED = (
    "a TIMIT tree: TRAIN/DR1/FCJF0/SX37.WAV with SX37.PHN beside it (in either case), "
    "or dr1-fvmh0/sx26.wav"
)


@dataclass(frozen=True)
class Timit(SpeechSource):
    """The source of `dataset=timit`."""

    root: str | None = None
    include_sa: bool = False
    label_rate: PositiveFloat | None = None
    sample_only: bool = False

    def _find_root(self) -> Path:
        if given := self.root or os.environ.get("TIMIT_ROOT"):
            return existing_folder(given, "dataset.root" if self.root else "TIMIT_ROOT", EXPECTED)
        if not BUNDLED_SAMPLE.is_dir():
            raise InputError(
                f"No TIMIT here. Set {setting('dataset.root')} or TIMIT_ROOT to the corpus "
                "(LDC93S1, from the Linguistic Data Consortium) or to its free sample: "
                "data/timit-sample in a checkout, or NLTK's data package 'timit'."
            )
        return BUNDLED_SAMPLE

    def _find_recordings(self, root: Path) -> list[Recording]:
        audio: dict[tuple[str, str], Path] = {}
        labels: dict[tuple[str, str], Path] = {}
        for path in list_files(root):
            speaker = re.fullmatch(r"(?:dr\d-)?([fm][a-z]{3}\d)", path.parent.name.lower())
            sentence = path.name.lower().split(".")[0]
            suffix = path.suffix.lower()
            wanted = re.fullmatch(r"s[aix]\d+" if self.include_sa else r"s[ix]\d+", sentence)
            if speaker and wanted and suffix in (*PREFERRED_SUFFIXES, ".phn"):
                found = labels if suffix == ".phn" else audio
                found.setdefault((speaker[1], sentence), path)
        if not audio:
            raise InputError(f"{root} holds no TIMIT utterances. Expected {EXPECTED}.")
        if unpaired := audio.keys() - labels.keys():
            raise InputError(f"{audio[min(unpaired)]} has no .phn file.")
        if unpaired := labels.keys() - audio.keys():
            raise InputError(f"{labels[min(unpaired)]} has no audio file.")
        return [
            Recording("/".join(key), audio[key], key[0], alignment=read_alignments(labels[key])[0])
            for key in sorted(audio)
        ]

    def read(self, model_tiers: Collection[str | None], expects_phones: bool) -> ParsedCorpus:
        root = self._find_root()
        recordings = self._find_recordings(root)
        if self.sample_only:
            recordings = [one for one in recordings if one.speaker in SAMPLE_ROLES]
        is_sample = {recording.speaker for recording in recordings} <= SAMPLE_ROLES.keys()
        roles = {
            r.speaker: role for r in recordings if (role := _get_role(r, is_sample)) is not None
        }
        counts = np.bincount(list(roles.values()), minlength=3).tolist()
        if not counts[POOL] or not counts[TEST]:
            raise InputError(
                f"{root} has {counts[POOL]} training and {counts[TEST]} test speakers. "
                f"Point to the folder that holds both TRAIN and TEST: {EXPECTED}."
            )
        used = [recording for recording in recordings if recording.speaker in roles]
        for recording in used:
            _check_phones(recording)
        title, caveat = _choose_title_and_caveat(is_sample, counts)
        speakers = dict(zip(("train", "dev", "test"), counts, strict=True))
        return ParsedCorpus(
            recordings=used,
            protocol=SpeakerSplit(
                roles=roles,
                classes=PHONES_48,
                scored_as=np.array([FOLD_48_TO_39.get(phone, phone) for phone in PHONES_48]),
                label_rate=self.label_rate,
            ),
            title=title,
            caveat=caveat,
            details={"is_sample": is_sample, "speakers": speakers},
            label_map=FOLD_61_TO_48,
        )


def _choose_title_and_caveat(is_sample: bool, counts: list[int]) -> tuple[str, str]:
    if is_sample:
        caveat = "not the corpus: not comparable with published figures."
        return "TIMIT sample", f"The {sum(counts)}-speaker sample, {caveat}"
    if counts != FULL_SPEAKER_COUNTS:
        caveat = f"Train, dev and test have {counts} speakers, not {FULL_SPEAKER_COUNTS}."
        return "Part of TIMIT", caveat
    return "TIMIT", ""


def _get_role(recording: Recording, is_sample: bool) -> int | None:
    """Return POOL, DEV or TEST, or None for the test speakers that no standard set includes."""
    if is_sample:
        return SAMPLE_ROLES[recording.speaker]
    if recording.speaker in CORE_TEST | STANDARD_DEV:
        return TEST if recording.speaker in CORE_TEST else DEV
    above = recording.path.parents[1]
    part = above.parent if re.fullmatch(r"dr\d", above.name.lower()) else above
    return None if part.name.lower() == "test" else POOL


def _check_phones(recording: Recording) -> None:
    segments = recording.alignment.segments if recording.alignment else []
    if unknown := {segment.label for segment in segments} - set(PHONES_61):
        raise InputError(
            f"The .phn file of {recording.path} holds {min(unknown)!r}, which is not a TIMIT phone."
        )
