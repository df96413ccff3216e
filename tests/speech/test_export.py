"""The files that a user takes away: speakers' tiers, segments.csv and plain TextGrids."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

from measureprop import InputError, Labeller
from measureprop.speech import Corpus, read_corpus
from measureprop.speech.aligning import add_aligned_labels
from measureprop.speech.formats.segments import Segment
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid, read_textgrid
from tests.speech.encoding import encode
from tests.voice import PHONE_SECONDS, RATE, Voice

WORDS = ["fa", "si", "xu", "sefa", "fuxi", "xasu", "sa", "xe"]
# The speaker, the start and the text of each turn. Bo interrupts Ann, and speaks within her turn.
TURNS = [
    ("Ann", 0.3, "fa sefa xu si"),
    ("Bo", 1.26, "fuxi sa xe"),
    ("Ann", 3.0, "xasu si fuxi fa"),
    ("Bo", 3.6, "xe"),
]
COLUMNS = "recording speaker word phone start end duration previous next confidence source"


def read_tiers(path):
    return {tier.name: tier for tier in read_textgrid(path.read_text("utf-8"), path).tiers}


def save(path, tiers):
    path.write_text(format_textgrid(TextGrid(list(tiers), (0, 0))), "utf-8")


def texts(tier):
    return " ".join(s.label for s in tier.labelled if s.label != "sil")


def said_by(speaker):
    return " ".join(text for name, _, text in TURNS if name == speaker)


def list_turns():
    for speaker, start, text in TURNS:
        yield speaker, Segment(start, start + PHONE_SECONDS * len(text.replace(" ", "")), text)


def write_textgrid(root):
    tiers = [Tier(name, [s for who, s in list_turns() if who == name]) for name in ("Ann", "Bo")]
    save(root / "talk.TextGrid", tiers)


def write_elan(root):
    document = pytest.importorskip("pympi").Eaf()
    for speaker in ("Ann", "Bo"):
        document.add_tier(f"tx@{speaker}")
    for speaker, (start, end, text) in list_turns():
        document.add_annotation(f"tx@{speaker}", round(1000 * start), round(1000 * end), text)
    document.to_file(root / "talk.eaf")


def write_subtitles(root, template="{}: {}"):
    cues = (
        f"00:00:{s.start:06.3f} --> 00:00:{s.end:06.3f}\n{template.format(speaker, s.label)}"
        for speaker, s in list_turns()
    )
    (root / "talk.vtt").write_text("\n\n".join(["WEBVTT", *cues]))


def write_voice_tags(root):
    write_subtitles(root, "<v {}>{}")


def write_kaldi(root):
    for name, line in (("text", "{3}"), ("segments", "talk {1} {2}"), ("utt2spk", "{0}")):
        lines = (f"u{i} " + line.format(who, *s) for i, (who, s) in enumerate(list_turns()))
        (root / name).write_text("\n".join(lines))


def write_corpus(root, n_labelled):
    """Write 12 transcribed recordings, one without words, and the audio of a conversation."""
    voice = Voice(root)
    for number in range(12):
        words = voice.rng.choice(WORDS, 8)
        voice.say(f"u{number}", "".join(words), " ".join(words), is_labelled=number < n_labelled)
    voice.say("bare", "fasixu", "")
    samples = 3e-4 * voice.rng.normal(size=5 * RATE)
    for _, start, text in TURNS:
        voice.say("talk", text.replace(" ", ""), "")
        turn = soundfile.read(root / "talk.wav")[0]
        samples[round((start - PHONE_SECONDS) * RATE) :][: len(turn)] += turn
    soundfile.write(root / "talk.wav", samples, RATE)
    for name in ("bare", "talk"):
        (root / f"{name}.txt").unlink()
    (root / "words.dict").write_text("".join(f"{word} {' '.join(word)}\n" for word in WORDS))
    write_textgrid(root)
    return root


def open_corpus(root, **options):
    return read_corpus(root, **{"dictionary": root / "words.dict", "holdout": 0} | options)


def fit(root, **options):
    return Labeller(progress=False).fit(open_corpus(root, **options), supervised_baseline=False)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("original") / "anna", n_labelled=6)


@pytest.fixture(scope="module")
def labeller(original):
    return fit(original)


@pytest.fixture(scope="module")
def full(labeller, tmp_path_factory):
    return labeller.predict().write(tmp_path_factory.mktemp("full"))


@pytest.fixture(scope="module")
def plain(original, tmp_path_factory):
    return fit(original, textgrids="plain").predict().write(tmp_path_factory.mktemp("plain"))


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "anna")


@pytest.fixture
def count_labels(root, context):
    return lambda **options: np.sum(encode(open_corpus(root, **options), context).labels >= 0)


@pytest.mark.parametrize(
    "write", [write_textgrid, write_elan, write_subtitles, write_voice_tags, write_kaldi]
)
def test_each_speaker_keeps_their_words_and_phones_in_overlap(labeller, original, tmp_path, write):
    (tmp_path / "new").mkdir()
    shutil.copy(original / "talk.wav", tmp_path / "new")
    write(tmp_path / "new")
    folder = labeller.predict(read_corpus(tmp_path / "new")).write(tmp_path / "out")
    tiers = read_tiers(folder / "talk.TextGrid")
    assert "words" not in tiers
    for speaker in ("Ann", "Bo"):
        assert texts(tiers[f"{speaker} - words"]) == said_by(speaker)
        assert texts(tiers[f"{speaker} - phones"]).split() == list(
            said_by(speaker).replace(" ", "")
        )
    assert tiers["Bo - words"].labelled[-1][:2] == pytest.approx((3.6, 3.84), abs=0.05)


def test_frames_in_overlap_give_no_labels(labeller):
    predictions = labeller.predict()
    dataset, origin = predictions.dataset, predictions.origin
    talk = next(recording for recording in origin.recordings if recording.name == "talk")
    assert np.ravel(talk.overlaps) == pytest.approx([1.26, 1.5, 3.6, 3.84])
    y = add_aligned_labels(origin.aligned, dataset, np.full(len(dataset.labels), -1))[1]
    assert (y[talk.frames][talk.mark_overlaps()] < 0).all()
    assert (y[talk.frames][talk.frames_in((0.3, 1.2))] >= 0).all()


def test_every_word_is_either_placed_or_listed(labeller, root):
    unspoken = Segment(4.8, 4.9, " ".join(WORDS * 2))
    ann, bo = read_tiers(root / "talk.TextGrid").values()
    save(root / "talk.TextGrid", [ann, Tier("Bo", [*bo.labelled, unspoken])])
    predictions = labeller.predict(open_corpus(root))
    placed = predictions.words().query("recording == 'talk' and start > 4.7").word
    listed = predictions.doubts().query("recording == 'talk' and start > 4.7").text
    assert set(" ".join(listed).split()) <= set(WORDS)
    assert len(placed) + len(" ".join(listed).split()) >= 2 * len(WORDS)


def test_a_speakers_tiers_give_only_their_corrections(root, full, count_labels, tmp_path):
    before, tiers = count_labels(), read_tiers(full / "talk.TextGrid")
    shutil.copy(full / "talk.TextGrid", root)
    assert count_labels() == before

    phones = tiers["Bo - phones"].labelled
    alone, in_overlap = phones[-4]._replace(label="e"), phones[-1]._replace(label="a")
    corrected = Tier("Bo - phones", [*phones[:-4], alone, *phones[-3:-1], in_overlap])
    save(root / "talk.TextGrid", (tiers | {corrected.name: corrected}).values())
    assert count_labels() - before == pytest.approx(100 * (alone.end - alone.start), abs=1)

    predictions = fit(root).predict()
    again = read_tiers(predictions.write(tmp_path / "again") / "talk.TextGrid")
    assert sorted(again) == sorted(tiers)
    assert {alone, in_overlap} <= set(again["Bo - phones"].segments)
    assert texts(again["Ann - phones"]) == texts(tiers["Ann - phones"])
    for tier in again.values():
        assert [s.start for s in tier.segments[1:]] == [s.end for s in tier.segments[:-1]]
    given = predictions.segments().query("recording == 'talk' and source == 'given'")
    assert given[["speaker", "phone"]].to_numpy().tolist() == [["Bo", "e"], ["Bo", "a"]]


def correct_and_export(labeller, root, tiers, name="talk"):
    save(root / f"{name}.TextGrid", tiers.values())
    folder = labeller.predict(open_corpus(root)).write(root.parent / "again")
    return read_tiers(folder / f"{name}.TextGrid")


def test_a_correction_in_overlap_cuts_no_other_phone_in_two(labeller, root, full):
    tiers = read_tiers(full / "talk.TextGrid")
    phones = tiers["Bo - phones"].labelled
    corrected = Tier("Bo - phones", [phones[0]._replace(label="x"), *phones[1:]])
    again = correct_and_export(labeller, root, tiers | {corrected.name: corrected})
    for speaker in ("Ann", "Bo"):
        name = f"{speaker} - phones"
        assert texts(again[name]) == texts(corrected if speaker == "Bo" else tiers[name])


def test_speech_outside_all_turns_is_labelled_to_the_recordings_ends(labeller, root, tmp_path):
    turns = list(list_turns())
    tiers = [Tier(f"{name} - utterances", [turn]) for name, turn in turns[1:3]]
    tiers[1].segments[0] = Segment(3.0, 3.48, "xasu")
    save(root / "talk.TextGrid", tiers)
    talk = labeller.predict(open_corpus(root)).segments().query("recording == 'talk'")
    assert set(talk.source) == {"model"}  # The tiers of text are no labels.
    spoken = talk.query("speaker == '' and phone != 'sil'")
    assert spoken.start.min() < 0.5 and spoken.end.max() > 4


def test_speakers_tiers_without_a_transcript_have_their_gaps_filled(labeller, root):
    labels = {"Ann": Segment(1.26, 1.5, "u"), "Bo": Segment(1.38, 1.62, "x")}
    tiers = {name: Tier(f"{name} - phones", [label]) for name, label in labels.items()}
    again = correct_and_export(labeller, root, tiers)
    assert [again[f"{name} - phones"].labelled for name in labels] == [[s] for s in labels.values()]
    assert "a s u" in texts(again["phones"])
    assert not [s for s in again["phones"].labelled if s.start < 1.61 and s.end > 1.27]


@pytest.mark.parametrize("write", [write_elan, write_voice_tags, write_kaldi])
def test_correcting_one_speakers_words_keeps_the_others_text(labeller, root, full, write):
    write(root)
    tiers = read_tiers(full / "talk.TextGrid")
    del tiers["Ann"], tiers["Bo"]  # The turns are in the other file alone.
    first, *others = tiers["Ann - words"].labelled
    tiers["Ann - words"] = Tier("Ann - words", [first._replace(label="sa"), *others])
    again = correct_and_export(labeller, root, tiers)
    assert texts(again["Ann - words"]) == "sa" + said_by("Ann").removeprefix("fa")
    assert texts(again["Bo - words"]) == said_by("Bo")


def test_an_accepted_speaker_keeps_their_words(labeller, root, full):
    tiers = read_tiers(full / "talk.TextGrid")
    del tiers["Ann - label source"]
    again = correct_and_export(labeller, root, tiers)
    assert texts(again["Ann - words"]) == said_by("Ann")
    assert again["Ann - phones"].labelled == tiers["Ann - phones"].labelled


def test_a_labelled_phone_leaves_no_remnant_and_moves_the_edge_of_its_word(labeller, root, full):
    tiers = read_tiers(full / "u11.TextGrid")
    word = tiers["words"].labelled[1]
    last = next(s for s in tiers["phones"].labelled if s.end == pytest.approx(word.end))
    shortened = last._replace(end=round(last.end - 0.02, 4))
    again = correct_and_export(labeller, root, {"phones": Tier("phones", [shortened])}, "u11")
    assert texts(again["phones"]) == texts(tiers["phones"])
    assert again["words"].labelled[1].end == shortened.end


def test_the_table_holds_every_recording(labeller, original, full):
    table = labeller.predict().segments()
    written = pd.read_csv(
        full / "segments.csv", keep_default_na=False, na_values={"confidence": ""}
    )
    pd.testing.assert_frame_equal(written, table, check_dtype=False)
    assert list(table) == COLUMNS.split()
    assert set(table.recording) == {path.stem for path in original.glob("*.wav")}
    assert table.duration.tolist() == pytest.approx((table.end - table.start).tolist())
    assert table.confidence.isna().tolist() == (table.source == "given").tolist()

    for name, source in (("u0", "given"), ("u11", "model")):
        own, words = table[table.recording == name], (original / f"{name}.txt").read_text().split()
        assert (set(own.source), set(own.speaker)) == ({source}, {"anna"})
        assert own.phone.tolist() == ["sil", *"".join(words), "sil"]
        assert own.word.tolist() == ["", *(word for word in words for _ in word), ""]
        assert own.previous.tolist() == ["", *own.phone[:-1]]
        assert own.next.tolist() == [*own.phone[1:], ""]
    bo = table.query("speaker == 'Bo' and phone != 'sil'")
    assert "".join(bo.phone) == said_by("Bo").replace(" ", "")
    assert bo.next.tolist()[-3:] == ["", "e", ""]  # A neighbour is in the same turn.


def test_the_table_is_written_when_every_recording_is_labelled(tmp_path):
    voice = Voice(tmp_path / "corpus")
    for name in ("a", "=b"):
        voice.say(name, "fassi", "", is_labelled=True)
    predictions = Labeller().fit(read_corpus(voice.folder, transcripts="none")).predict()
    for _ in range(2):
        assert [path.name for path in predictions.write(tmp_path / "out").iterdir()] == [
            "segments.csv"
        ]
    table = pd.read_csv(tmp_path / "out" / "segments.csv")
    assert table.recording.unique().tolist() == ["'=b", "a"]
    assert table.phone.tolist() == 2 * ["sil", *"fassi", "sil"]


def test_plain_files_hold_words_and_then_phones_with_blank_pauses(plain, full):
    names = ["Ann - words", "Ann - phones", "Bo - words", "Bo - phones"]
    assert list(read_tiers(plain / "talk.TextGrid")) == names
    for name in ("u11", "bare"):
        tiers, usual = (read_tiers(folder / f"{name}.TextGrid") for folder in (plain, full))
        assert list(tiers) == ["words", "phones"]
        spoken = [s for s in usual["phones"].labelled if s.label != "sil"]
        assert [s.label for s in tiers["phones"].labelled] == [s.label for s in spoken]
        assert [s.end for s in tiers["phones"].labelled] == pytest.approx([s.end for s in spoken])
        assert {s.end for s in tiers["words"].segments} <= {s.end for s in tiers["phones"].segments}
        assert bool(tiers["words"].labelled) == (name != "bare")


def test_plain_files_never_pass_for_a_persons_labels(root, plain, count_labels):
    before = count_labels()
    shutil.copy(plain / "u11.TextGrid", root)
    with pytest.raises(InputError, match=r"(?s)a model's labels.*u11.*empty tier 'label source'"):
        count_labels()
    accepted = count_labels(accept_exports=True)
    assert accepted > before + 100
    tiers = read_tiers(root / "u11.TextGrid")
    save(root / "u11.TextGrid", [*tiers.values(), Tier("label source", [])])
    assert count_labels() == accepted


def test_plain_files_are_marked_even_where_a_full_export_had_the_same_times(
    labeller, root, tmp_path, count_labels
):
    for form in ("full", "plain"):
        folder = labeller.predict(open_corpus(root, textgrids=form)).write(tmp_path / form)
        shutil.copy(folder / "u11.TextGrid", root)
    with pytest.raises(InputError, match="a model's labels"):
        count_labels()


def test_one_tier_of_the_users_phones_is_divided_by_the_turns(labeller, root, tmp_path):
    phones = Tier("phones", [Segment(0.3, 0.42, "s"), Segment(1.74, 1.86, "f")])
    save(root / "talk.TextGrid", [*read_tiers(root / "talk.TextGrid").values(), phones])
    predictions = labeller.predict(open_corpus(root, textgrids="plain"))
    tiers = read_tiers(predictions.write(tmp_path / "out") / "talk.TextGrid")
    for speaker, given in zip(("Ann", "Bo"), phones.segments, strict=True):
        assert given in tiers[f"{speaker} - phones"].segments
        assert texts(tiers[f"{speaker} - words"]) == said_by(speaker)


def test_aligned_textgrid_finds_each_words_phones(plain):
    theirs = pytest.importorskip("aligned_textgrid")
    for name, n_speakers in (("talk", 2), ("u11", 1), ("bare", 1)):
        path, classes = str(plain / f"{name}.TextGrid"), [theirs.Word, theirs.Phone]
        groups = theirs.AlignedTextGrid(textgrid_path=path, entry_classes=classes)
        assert len(groups) == n_speakers
        words = [word for group in groups for word in group[0] if word.label]
        assert bool(words) == (name != "bare")
        assert all("".join(word.sub_labels) == word.label for word in words)


def test_praat_reads_plain_files_and_saves_them_with_their_marks(root, plain, count_labels):
    parselmouth = pytest.importorskip("parselmouth")
    call, grid = parselmouth.praat.call, parselmouth.read(str(plain / "talk.TextGrid"))
    assert [call(grid, "Get tier name", n) for n in (3, 4)] == ["Bo - words", "Bo - phones"]
    assert (
        call(grid, "Get label of interval", 3, call(grid, "Get interval at time", 3, 3.7)) == "xe"
    )
    call(grid, "Set interval text", 2, 2, "s")
    grid.save_as_short_text_file(str(root / "talk.TextGrid"))
    with pytest.raises(InputError, match="a model's labels"):
        count_labels()


def test_a_rare_quiet_phone_does_not_become_the_class_of_pauses(tmp_path, context):
    voice = Voice(tmp_path)
    for number in range(4):
        voice.say(f"u{number}", "  fa  si  ", "")
        phones = [Segment(0.36, 0.6, "a"), Segment(0.84, 1.08, "i")]
        closure = [Segment(0.6, 0.84, "t")] * (number == 0)
        save(tmp_path / f"u{number}.TextGrid", [Tier("phones", phones + closure)])
    dataset = encode(read_corpus(tmp_path, transcripts="none"), context)
    assert (dataset.origin.pause, dataset.classes.tolist()) == ("sil", ["a", "i", "sil", "t"])


def test_an_unknown_form_of_textgrids_is_refused():
    with pytest.raises(InputError, match=r"textgrids.*plain"):
        Corpus(root=".", textgrids="mfa")


@pytest.mark.parametrize(("name", "tier"), [("u11", "phones"), ("talk", "Ann - phones")])
@pytest.mark.parametrize("pause", ["sil", ""])
def test_one_corrected_boundary_changes_no_files_pauses(tmp_path, pause, name, tier):
    root = write_corpus(tmp_path / "corpus", n_labelled=0 if pause else 6)
    for path in root.glob("*.phn"):  # Without labels, pauses are named. These leave them blank.
        path.write_text("\n".join(path.read_text().splitlines()[1:-1]))

    def export(folder):
        fit(root).predict().write(folder)
        return {read_tiers(path)["phones"].segments[0].label for path in folder.glob("u*.TextGrid")}

    assert export(tmp_path / "first") == {pause}
    tiers = read_tiers(tmp_path / "first" / f"{name}.TextGrid")
    phones = tiers[tier].segments
    time = phones[3].start + 0.004
    phones[2:4] = phones[2]._replace(end=time), phones[3]._replace(start=time)
    save(root / f"{name}.TextGrid", tiers.values())
    assert export(tmp_path / "second") == {pause}
    if not pause:
        again = read_tiers(tmp_path / "second" / f"{name}.TextGrid")
        assert "sil" not in {s.label for s in again[tier].segments}
