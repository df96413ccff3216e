"""Composing and checking the configuration."""

import pytest

from experiments.settings import compose_settings
from measureprop import InputError
from measureprop.app.config import CONFIG_DIR


def list_choices(group):
    return sorted(path.stem for path in (CONFIG_DIR / group).glob("*.yaml"))


def test_every_config_composes():
    cases = [
        [f"{group}={name}"]
        for group in ("dataset", "features", "tune")
        for name in list_choices(group)
    ]
    cases += [[f"method={name}", "tune=paper"] for name in list_choices("method") if name != "auto"]
    cases += [["method=auto"]]
    for overrides in cases:
        group, _, name = overrides[0].partition("=")
        config = compose_settings(overrides).as_dict()
        assert group == "tune" or config[group]["name"] == name


def test_every_tuned_file_changes_the_settings():
    for name in list_choices("tuned"):
        features = max(
            (kind for kind in list_choices("features") if name.startswith(kind)), key=len
        )
        overrides = [f"features={features}", f"method={name.removeprefix(features + '_')}"]
        assert (
            compose_settings(overrides).options != compose_settings([*overrides, "~tuned"]).options
        )


def test_data_sets_choose_their_features_unless_overridden():
    assert compose_settings(["dataset=switchboard"]).features.recipe.sample_rate == 8000
    assert compose_settings(["dataset=timit", "features=plp"]).features.recipe.deltas == 2
    assert compose_settings(["dataset=timit", "method.mu=0.5"]).method.estimator.mu == 0.5
    assert compose_settings(["dataset=timit", "method=mp_no_entropy"]).method.estimator.nu == 0


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("fraction=5%", "fraction='5%'"),
        ("fraction=1.5", "fraction=1.5"),
        ("seed=-1", "seed"),
        ("threads=0", "threads"),
        ("memory_limit=lots", "memory_limit"),
        ("fractoin=0.1", "fractoin"),
        ("+fractoin=0.1", "fractoin"),
        ("method=magic", "magic"),
        ("method.mu=-1", "mu must"),
        ("method.max_iter=1.5", "max_iter must"),
        ("+method.moo=1", "method.moo"),
        ("+method.n_neighbors=5", "graph.n_neighbors"),
        ("method=mp_prior +method.prior.l2=-1", "l2 must"),
        ("graph.n_neighbors=0", "graph.n_neighbors"),
        ("graph.metric=manhattan", "graph.metric"),
        ("dataset=timit features.context=wide", "features.context"),
        ("dataset=timit dataset.include_sa=maybe", "dataset.include_sa"),
        ("+tune.method.mu=[0.1,-1]", "mu must"),
        ("method=auto method.nu=1", "method=auto has no setting method.nu"),
        ("dataset=table method.nu=1", "method=auto has no setting method.nu"),
        ("method=auto method.supervised=true", "method.supervised"),
        ("method=auto method.class_weight=equal", "class_weight"),
        ("method=auto method.class_proportions=3", "method.class_proportions"),
        ("method=auto method.quick=mp", "method.quick"),
        ("method=auto method.candidates.mp=3", "method.candidates.mp=3"),
    ],
)
def test_invalid_settings_are_rejected_before_any_work(overrides, cause):
    with pytest.raises(InputError, match=cause):
        compose_settings(overrides.split())


def test_ranks_divide_the_cores_unless_omp_num_threads_is_set(settings, monkeypatch):
    monkeypatch.setattr("measureprop.runtime.threads._count_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert settings().count_threads(2) == 4
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert settings().count_threads(2) == 2
