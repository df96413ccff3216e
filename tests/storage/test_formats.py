"""The names in today's stored formats. Changing one of them needs a new format version."""

import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from measureprop import Blend, Labeller, Runtime
from measureprop.core.probe import Probe
from measureprop.estimators.network import Network
from measureprop.graph import Graph
from measureprop.speech.alignment.boundary_detector import Detector
from measureprop.speech.alignment.departures import Departures
from measureprop.speech.alignment.folded_probe import FoldedProbe
from measureprop.speech.alignment.second_search import SecondSearch
from measureprop.speech.retiming import Retimer
from measureprop.storage.codecs import CODECS
from tests.helpers import DATA
from tests.promises.releases import INTERRUPTED

# The parts of each kind of object in a saved model.
KINDS = {
    "aligner": "lexicon gaussians stay boundaries confidence_weights typical_ratio typical_deficit "
    "second_search",
    "blend": "members weights offsets",
    "boundaries": "phones detector durations offsets exponent prior_std",
    "boundary_detector": "network phone_coordinates probe",
    "calibrated": "source calibration",
    "calibration": "weights log_prior",
    "classifier_archive": "archive",
    "classifier_prior": "classifier columns n_classes",
    "context_rows": "frames offsets centres context",
    "departures": "logits keys weights",
    "edges": "indptr indices data",
    "folded_probe": "features probe",
    "forest": "classes roots features thresholds children leaves",
    "fusion": "network window vote graph_weight adaptation",
    "gaussians": "means variances",
    "geometry": "rows space similarity searched outline",
    "graph": "edges order places component geometry notes",
    "kernel_expansion": "space centres sigma weights intercepts",
    "letter_model": "counts n_phones",
    "lexicon": "phones pause is_phonetic letters_are_phones letters dictionary table",
    "logistic": "classes coefficients intercepts",
    "neighbor_vote": "graph readout n_neighbors precomputed prior prior_share reached rows layout",
    "noisy_network": "mean scale widths parameters",
    "normalize_rows": "norm",
    "outside_classifier": "classifier columns n_classes has_probabilities offsets from_decisions",
    "pipeline": "classes transformer classifier",
    "probe": "means whitening is_seen",
    "probe_predictor": "probe probe_weight log_prior graph_weight space vote",
    "project": "components",
    "readout": "base gain exponential",
    "retimer": "boundaries",
    "scale_columns": "mean scale",
    "search_outline": "arrays info",
    "second_search": "probe departures",
    "similarity": "bandwidth n_neighbors given",
    "soft_vote": "classes voters weights",
    "space": "transform unit_length sparse centre",
    "sparse": "data indices indptr shape",
    "speaker_adaptation": "centre scale means precisions",
    "transform_chain": "steps",
    "transform_columns": "columns transformers weights",
}
# The keys of the plain dictionaries, by the name of the part that each is stored as.
DICTIONARIES = {
    "content": "predictor classes learnt decoder calibration coverage aligner retimer",
    "coverage": "low high margin usual_size",
    "decoder": "prior mean_frames bigram scale balance frame_weights sequence_weights",
    "layout": "n_classes storage",
    "style": "tier spellings encoding",
}
ENCODERS = {
    "table": "columns encoded_columns texts text_encoding",
    "column": "name kind unit date_order median filled_share categories other_category n_features",
    "tfidf": "terms weights components",
    "speech": "projection style phones pause is_phonetic fills_silence",
}
# Between them, these released models hold most of the kinds.
RELEASED = [
    "v2/models/bnsm",
    "v2/models/local_basis",
    "v2/models/mp_prior",
    "v4/models/adapted",
    "v4/models/letters",
    "v4/models/texts",
    "v4/models/texts_forest_logistic",
]
# The rows are whole numbers, so the hashes in the keys are the same on every machine.
X = np.array([[number, number**2 % 17] for number in range(60)], float)
Y = np.where(np.arange(60) % 2, -1, np.arange(60) // 30)


def read_manifest(folder):
    return json.loads((folder / "manifest.json").read_text("utf-8"))


def add_second_search(labeller):
    """Give an aligner the parts that no release has fitted, without needing an encoder."""
    model, probe = labeller.model_, FoldedProbe("phone_features", Probe(X, X, Y >= 0))
    aligner = model.output.aligner.with_second_search(SecondSearch(probe, Departures(X, Y, X)))
    detector = Detector(Network(Y, Y), X)
    aligner = replace(aligner, boundaries=replace(aligner.boundaries, detector=detector))
    output = replace(model.output, aligner=aligner, retimer=Retimer(aligner.boundaries))
    labeller.model_ = replace(model, output=output)


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    """The manifests of models in today's format, which hold every kind between them."""
    labellers = {name: Labeller.load(DATA / name) for name in RELEASED}
    add_second_search(labellers["v4/models/letters"])
    members = {"bayes": GaussianNB(), "svd": make_pipeline(TruncatedSVD(1), LogisticRegression())}
    labellers["blend"] = Labeller(Blend(members)).fit(X, Y)
    labellers["indexed"] = Labeller("mp", graph={"search": "approximate", "n_neighbors": 3}).fit(
        X, Y
    )
    labellers["probe"] = Labeller("probe", calibrate=False).fit(X, Y)
    labellers["sparse"] = Labeller("mp", calibrate=False).fit(sp.csr_array(X), Y)
    return {
        name: read_manifest(labeller.save(tmp_path_factory.mktemp("model")))
        for name, labeller in labellers.items()
    }


def walk(encoded, name="content"):
    """Yield the name, the kind and the parts of each object in a model's content."""
    if isinstance(encoded, dict) and "parts" in encoded:
        yield name, encoded["kind"], encoded["parts"]
        for part_name, part in encoded["parts"].items():
            yield from walk(part, part_name)


def test_each_kind_in_a_saved_model_keeps_the_names_of_its_parts(manifests):
    kinds, dictionaries = defaultdict(set), defaultdict(set)
    for manifest in manifests.values():
        for name, kind, parts in walk(manifest["info"]["content"]):
            (dictionaries[name] if kind == "dict" else kinds[kind]).update(parts)
    del kinds["sequence"]  # Its parts are numbered.
    assert kinds == {kind: set(parts.split()) for kind, parts in KINDS.items()}
    assert CODECS.keys() <= {"dict", "sequence", *KINDS}
    for name, keys in DICTIONARIES.items():
        assert dictionaries[name] == set(keys.split())


def test_a_saved_model_keeps_the_names_in_its_header(manifests):
    manifest = manifests["v4/models/letters"]
    assert (manifest["kind"], manifest["format_version"]) == ("model", 5)
    assert set(manifest["info"]) == {"content", "n_columns", "method", "features", "features_code"}
    released = read_manifest(DATA / "v4/models/letters")
    assert manifest["info"]["features"] == released["info"]["features"]


def test_a_saved_encoder_keeps_the_names_of_its_parts(manifests):
    table, speech = (
        manifests[f"v4/models/{name}"]["info"]["content"]["parts"]["learnt"]["parts"]
        for name in ("texts", "letters")
    )
    found = {
        "table": table,
        "column": table["encoded_columns"][0],
        "tfidf": table["texts"]["parts"]["0"]["parts"],
        "speech": speech,
    }
    for name, parts in ENCODERS.items():
        assert set(found[name]) == set(parts.split())


def test_the_cache_keeps_its_keys_and_the_names_of_its_arrays(tmp_path):
    Graph.build(X, runtime=Runtime(cache_dir=tmp_path))
    found = {}
    for path in tmp_path.glob("v1/*/*/manifest.json"):
        manifest = read_manifest(path.parent)
        found[manifest["kind"]] = (path.parent.name, set(manifest["arrays"]), manifest["info"])
    assert found["neighbors"][:2] == ("bb46a5b24fa27ac32cb74dcf", {"indices", "distances"})
    edges = {"indptr", "indices", "data"}
    assert found["graph"][:2] == ("0363039805e549baf9b1cda1", {*edges, "component"})
    assert set(found["graph"][2]["similarity"]) == {"bandwidth", "n_neighbors", "given"}


class Interrupted(Exception):
    """Stands for a kill of the process, just after it has saved a checkpoint."""


def key_paths(info):
    """Return the keys of a dictionary and of those within it."""
    inner = {name: value for name, value in info.items() if isinstance(value, dict)}
    return set(info) | {f"{name}.{key}" for name, value in inner.items() for key in value}


@pytest.mark.parametrize("method", ["mp", "sq_loss", "poisson"])
def test_a_checkpoint_keeps_the_key_and_the_names_that_the_release_wrote(
    run, tmp_path, monkeypatch, method
):
    def interrupt(checkpoints):
        if any(tmp_path.glob("checkpoints/*/[0-9]*")):
            raise Interrupted

    monkeypatch.chdir(DATA)
    monkeypatch.setattr("measureprop.propagation.checkpoints.Checkpoints.discard", interrupt)
    with pytest.raises(Interrupted):
        run(*INTERRUPTED[method].split(), f"cache_dir={tmp_path}", "checkpoint_seconds=0")
    (ours,) = tmp_path.glob("checkpoints/*/[0-9]*")
    (theirs,) = DATA.glob(f"v4/checkpoints/{method}/*/10")
    assert ours.parent.name == theirs.parent.name
    written, released = read_manifest(ours), read_manifest(theirs)
    assert written["format_version"] == released["format_version"]
    assert written["arrays"].keys() == released["arrays"].keys()
    assert key_paths(written["info"]) == key_paths(released["info"])
