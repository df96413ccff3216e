"""The commands with which each release wrote the files in tests/data. They run in that folder."""

from typing import NamedTuple


class Release(NamedTuple):
    """`models` maps a name to the command that fitted the model and the one that applied it."""

    models: dict[str, tuple[str, str]]
    runs: dict[str, str]  # their folders and their MLflow store are in results.tar.gz
    old_defaults: str = ""  # the overrides with which today's command solves as the release did


TABLE = "dataset=table dataset.path=v1/inputs/train.csv dataset.label_column=kind"
NEW_TABLE = "dataset=table dataset.path=v1/inputs/new.csv"
SPEECH = "dataset=speech dataset.root=v1/inputs/train dataset.holdout=0"
NEW_SPEECH = "dataset=speech dataset.root=v1/inputs/new"
MIXED = "dataset=table dataset.path=faults/tables/gaps_and_categories.csv"
CATEGORIES = "dataset=table dataset.path=faults/defaults/cats.csv"

AUTO = f"{MIXED} dataset.label_column=status method=auto"
NOT_FORESTS = ("mp", "sq_loss", "poisson", "mbo", "logistic", "forest_logistic")
FOREST_ALONE = " ".join(f"method.candidates.{name}=null" for name in NOT_FORESTS)
FOREST_ALONE += " method.few_labels=forest +method.candidates.forest.n_estimators=5"
SMALL_PRIOR = "method=mp_prior +method.prior.hidden_units=16"
SMALL_NETWORK = "method=self_trained method.hidden_units=16 method.n_steps=200 method.n_rounds=1"
SWEEP = "-m dataset=digits method=sq_loss seed=0,1"

ORDERS = "dataset=table dataset.path=v4/inputs/orders.csv dataset.label_column=kind"
NEW_ORDERS = "dataset=table dataset.path=v4/inputs/new_orders.csv"
PRICES = "dataset=table dataset.path=v4/inputs/prices.csv dataset.label_column=kind"
NEW_PRICES = "dataset=table dataset.path=v4/inputs/new_prices.csv"
WORDS = "dataset=speech dataset.root=v4/inputs/train dataset.holdout=0 features.n_components=8"
NEW_WORDS = "dataset=speech dataset.root=v4/inputs/new"
DICTIONARY = f"{WORDS} dataset.dictionary=v4/inputs/words.dict"
V4_CANDIDATES = (
    "mp sq_loss poisson mbo mp_logistic mp_weighted mp_cosine smoothed mp_smoothed forest logistic "
    "forest_logistic"
)
FIVE_TREES = "+method.candidates.forest.n_estimators=5"

# Each release was killed during these solves, which left the checkpoints.
ENDLESS = f"{TABLE} export=false calibrate=false method.tol=0 method.max_iter=300"
INTERRUPTED = {name: f"{ENDLESS} method={name}" for name in ("mp", "sq_loss", "poisson")}


def table_models(**methods):
    return {name: (f"{TABLE} {method}", NEW_TABLE) for name, method in methods.items()}


def speech_models(**methods):
    return {name: (f"{SPEECH} {method}", NEW_SPEECH) for name, method in methods.items()}


def only_candidate(name):
    """Return the overrides that leave version 4's `auto` no other choice."""
    others = [other for other in V4_CANDIDATES.split() if other != name]
    return " ".join([f"method.few_labels={name}", *(f"method.candidates.{o}=null" for o in others)])


FOREST_AND_LOGISTIC = only_candidate("forest_logistic")
FOREST_AND_LOGISTIC += " +method.candidates.forest_logistic.estimators.0.1.n_estimators=5"
IN_V1_AND_V2 = table_models(
    **{name: f"method={name}" for name in ("sq_loss", "poisson", "bnsm", "s3pcm")},
    mlp="method=mlp method.hidden_units=16",
    mp_prior=SMALL_PRIOR,
    mp_logistic_prior="method=mp_prior "
    "method.prior._target_=sklearn.linear_model.LogisticRegression",
) | speech_models(
    plp="features=plp features.n_components=6 method=s3pcm",
    wav2vec2="features=wav2vec2 features.n_components=6 features.layer=1",
)
RELEASES = {
    "v1": Release(  # commit b1f966b
        models=IN_V1_AND_V2
        | speech_models(mfcc="features=mfcc")
        | table_models(
            mp="method=mp",
            mp_no_entropy="method=mp_no_entropy",
            mp_int16_ordered="method=mp method.dtype=int16 graph.ordering=rcm "
            "graph.covariance=full graph.bandwidth=rms",
        ),
        runs={"table": TABLE, "sweep": SWEEP},
        old_defaults="graph.one_sided=1",
    ),
    "v2": Release(  # commit 044a186
        models=IN_V1_AND_V2
        | speech_models(speech="", self_trained=SMALL_NETWORK)
        | table_models(mbo="method=mbo", local_basis="method=s3pcm method.basis=local")
        | {
            "mp": (f"{CATEGORIES} dataset.label_column=kind", CATEGORIES),
            "auto": (AUTO, MIXED),
            "forest": (f"{AUTO} {FOREST_ALONE}", MIXED),
        },
        runs={
            "table": f"{TABLE} graph.ordering=rcm",
            "auto": f"{TABLE} method=auto",
            "speech": SPEECH,
            "tuned": "dataset=moons method=poisson tune=paper",
            "sweep": SWEEP,
        },
        old_defaults="graph.one_sided=1",
    ),
    "v4": Release(  # commit b855528
        models={
            "forest": (f"{PRICES} {only_candidate('forest')} {FIVE_TREES}", NEW_PRICES),
            "logistic": (f"{PRICES} {only_candidate('logistic')}", NEW_PRICES),
            "mp_logistic": (f"{PRICES} {only_candidate('mp_logistic')}", NEW_PRICES),
            "texts": (f"{ORDERS} method=mp_smoothed", NEW_ORDERS),
            "texts_forest_logistic": (f"{ORDERS} {FOREST_AND_LOGISTIC}", NEW_ORDERS),
            "dictionary": (DICTIONARY, NEW_WORDS),
            "letters": (WORDS, NEW_WORDS),
            "adapted": (f"{WORDS} dataset.transcripts=none {SMALL_NETWORK}", NEW_WORDS),
        }
        | table_models(
            forest_logistic=f"{FOREST_AND_LOGISTIC} "
            "method.class_proportions={lower:0.4,upper:0.6}",
            smoothed="method=smoothed",
        ),
        runs={
            "table": f"{TABLE} method=mp suggest=3 suspects=3",
            "auto": ORDERS,
            "aligned": DICTIONARY,
            "sweep": SWEEP,
        },
    ),
}
