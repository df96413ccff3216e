"""Programs and commands written against the first release keep working."""

import json

import pytest

from tests.helpers import V1
from tests.promises.interface import keys_of, signatures

RELEASED = json.loads((V1 / "interface.json").read_text())


def split(parameters):
    keywords = {parameter for parameter in parameters if parameter.endswith("(keyword)")}
    return [parameter for parameter in parameters if parameter not in keywords], keywords


def test_every_released_signature_still_takes_its_arguments():
    today = signatures()
    assert RELEASED["signatures"].keys() <= today.keys()
    for name, parameters in RELEASED["signatures"].items():
        positional, keywords = split(parameters)
        positional_now, keywords_now = split(today[name])
        assert positional_now == positional, name
        assert keywords <= keywords_now, name
        assert all("=" in added for added in keywords_now - keywords), name


@pytest.mark.parametrize("choice", RELEASED["keys"])
def test_every_released_key_keeps_its_default(choice):
    today = keys_of(choice)
    assert {key: today.get(key, "missing") for key in RELEASED["keys"][choice]} == RELEASED["keys"][
        choice
    ]
