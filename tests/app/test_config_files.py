"""The files in conf/ agree with the defaults in Python."""

from dataclasses import asdict
from pkgutil import resolve_name

import pytest
from omegaconf import OmegaConf

from docs.config_files import generate_config_files, read_config_files
from measureprop.app.config import CONFIG_DIR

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
