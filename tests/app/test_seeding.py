"""A `random_state` that the user leaves unset gets the run's seed, in any kind of class."""

from importlib import import_module

import pytest
from sklearn.datasets import make_moons

from measureprop import Labeller
from measureprop.datasets import Dataset

CLASSES = """
from sklearn.dummy import DummyClassifier
at_construction, at_fit = set(), set()
class Plain:
    def __init__(self, k=1, random_state=None):
        self.random_state = random_state
        at_construction.add(random_state)
    def fit(self, X, y):
        at_fit.add(self.random_state)
        self.model = DummyClassifier().fit(X[y >= 0], y[y >= 0])
    def predict(self, X):
        return self.model.predict(X)
    def predict_proba(self, X):
        return self.model.predict_proba(X)
class Required(Plain):
    def __init__(self, random_state):
        super().__init__(1, random_state)
"""


@pytest.fixture
def module(lab):
    lab.write("seeded.py", CLASSES)
    lab.write("method/plain.yaml", "name: plain\n_target_: seeded.Plain")
    return import_module("seeded")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("method=plain", 7),
        ("method=plain +method.random_state=null", 7),
        ("method=plain +method.random_state=3", 3),
        ("method=plain +tune.method.k=[1,2]", 7),
        ("method=plain method._target_=seeded.Required", 7),
        ("method=mp +method@method.prior=plain", 7),
    ],
)
def test_the_command_seeds_a_plain_class_as_it_is_built(run, module, overrides, expected):
    run(*overrides.split(), "dataset=moons", "seed=7", "supervised_baseline=false")
    assert module.at_construction == module.at_fit == {expected}


def test_a_labeller_seeds_its_copies_of_a_plain_class(module):
    X, y = make_moons(60, random_state=0)
    y[30:], own = -1, module.Plain()
    Labeller(own, random_state=7).fit(Dataset.from_arrays(X, y))
    assert module.at_fit == {7} and own.random_state is None
