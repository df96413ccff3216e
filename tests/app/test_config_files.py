"""The files in conf/ agree with the defaults in Python."""

from dataclasses import asdict
from pkgutil import resolve_name

import pytest
from omegaconf import OmegaConf

from docs.config_files import generate_config_files, read_config_files
from measureprop import Labeller, Runtime
from measureprop.app.config import CONFIG_DIR
from measureprop.estimators import SupervisedMLP
from measureprop.features import Mfcc
from measureprop.labelling.defaults import make_method
from measureprop.model_selection.tuning import Grid
from measureprop.workflow.options import FitOptions

# The paper's protocol holds out a fifth, however few utterances are labelled.
OWN_CHOICES = {"switchboard": {"holdout": 0.2}, "librispeech_utterances": {"holdout": 0.2}}


def test_the_generated_files_are_current():
    assert read_config_files() == generate_config_files(), "Run `python -m docs`."


@pytest.mark.parametrize("path", sorted(CONFIG_DIR.glob("dataset/*.yaml")), ids=lambda p: p.stem)
def test_a_data_sets_file_has_the_defaults_of_its_class(path):
    keys = OmegaConf.to_container(OmegaConf.load(path).dataset)
    assert keys.pop("name") == path.stem
    defaults = asdict(resolve_name(keys.pop("_target_"))()) | OWN_CHOICES.get(path.stem, {})
    assert keys == {name: defaults[name] for name in keys}


def test_the_top_level_keys_have_the_defaults_of_the_library(settings):
    options, labeller, fit_options = settings().options, Labeller(), FitOptions()
    assert options.seed == labeller.random_state
    assert (options.decoder, options.calibrate) == (labeller.decoder, labeller.calibrate)
    assert options.device == Runtime().device
    assert options.tune.folds == Grid().folds
    for name in ("labels_per_class", "draw", "draws", "label_noise", "supervised_baseline"):
        assert getattr(options, name) == getattr(fit_options, name)


def test_a_subclass_of_a_recipe_gets_its_tuned_settings():
    class Subclass(Mfcc):
        pass

    assert make_method("mp", Subclass()).nu == make_method("mp", "mfcc").nu != make_method("mp").nu


def test_changing_a_named_method_leaves_the_defaults_alone():
    make_method("mp_prior").set_params(prior__l2=7.0)
    assert make_method("mp_prior").prior.l2 == SupervisedMLP().l2
