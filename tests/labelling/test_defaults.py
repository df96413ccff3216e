"""The constructors, the Labeller and the command have the same defaults."""

import pytest

from measureprop import Blend
from measureprop.features import Mfcc, Plp, Wav2Vec2
from measureprop.labelling.defaults import METHODS
from measureprop.labelling.inputs import resolve_method_and_features
from measureprop.speech import Corpus
from measureprop.tables import Table

VARIANTS = ("auto", "mp_no_entropy", "mp_short", "mp_short_no_entropy", "mp_prior", "mp_smoothed")
VARIANTS += ("laplace", "probe_alone")


def described(estimator):
    """Its parameters, without the seeds, which a run sets."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in estimator.get_params().items()
        if not name.endswith(("random_state", "steps", "estimators")) and not hasattr(value, "fit")
    } | {"class": type(estimator), "n_steps": getattr(estimator, "n_steps", None)}


@pytest.mark.parametrize("method", sorted(set(METHODS) - set(VARIANTS)))
def test_a_methods_file_has_the_defaults_of_its_class(settings, method):
    estimator = settings(f"method={method}").method.estimator
    assert described(estimator) == described(type(estimator)())


def test_auto_has_the_defaults_of_blend(settings):
    command, library = settings("method=auto").method.estimator, Blend()
    theirs, ours = command.make_candidates(), library.make_candidates()
    assert list(theirs) == list(ours)
    for name in ours:
        pair = (getattr(one[name], "estimator", one[name]) for one in (theirs, ours))
        assert described(next(pair)) == described(next(pair))
    assert list(command.quick) == list(library.quick)
    assert command.class_weight == library.class_weight
    assert type(command) is type(resolve_method_and_features(Table(), None, None)[0].estimator)


def test_the_sources_and_recipes_have_the_defaults_of_their_classes(settings):
    assert settings("dataset=speech").source == Corpus()
    assert settings("dataset=table").source == Table()
    for name, recipe in {"mfcc": Mfcc(), "plp": Plp(), "wav2vec2": Wav2Vec2()}.items():
        assert settings("dataset=speech", f"features={name}").features.recipe == recipe


@pytest.mark.parametrize(
    ("dataset", "features", "method"),
    [
        ("speech", None, None),
        ("speech", "plp", "mp_prior"),
        ("speech", None, "s3pcm"),
        ("speech", "wav2vec2_layers", "self_trained"),
        ("table", None, "bnsm"),
        ("speech", "wav2vec2", "bnsm"),
        ("speech", None, "mp_no_entropy"),
        ("speech", "whisper", None),
        ("timit", "whisper", None),
        ("speech", "whisper", "self_trained"),
        ("speech", None, "probe"),
    ],
)
def test_a_name_means_what_it_does_in_the_command(settings, dataset, features, method):
    named = {"dataset": dataset, "features": features, "method": method}
    command = settings(*(f"{group}={name}" for group, name in named.items() if name))
    method, features = resolve_method_and_features(command.source, method, features)
    assert described(method.estimator) == described(command.method.estimator)
    assert features.recipe == command.features.recipe
    defaults = (features.recipe or command.source).graph_defaults
    assert method.estimator.resolve_graph_settings(defaults) == command.graph
