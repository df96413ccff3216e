"""Tuning by a list of cells, and by a hill climb."""

import pytest
from sklearn.datasets import load_digits

from measureprop import InputError, Labeller, MeasurePropagation
from measureprop.model_selection.climbing import climb
from measureprop.model_selection.tuning import Grid


def test_a_restart_crosses_a_valley_and_climbs_on_from_there():
    heights = [3, 4, 1, 0, 5, 6, 2]
    values = {"a": list(range(len(heights)))}

    def score(cell):
        return heights[cell["a"]]

    assert climb(score, values, {"a": 0}) == {"a": 1}
    assert climb(score, values, {"a": 0}, [{"a": 6}]) == {"a": 1}
    assert climb(score, values, {"a": 0}, [{"a": 4}, {"a": 6}]) == {"a": 5}


def test_a_restart_is_judged_at_its_own_peak_of_the_other_settings():
    heights = [[5, 4, 3], [0, 0, 0], [1, 2, 7]]
    values = {"a": [0, 1, 2], "b": [0, 1, 2]}
    best = climb(lambda cell: heights[cell["a"]][cell["b"]], values, {"a": 0, "b": 0}, [{"a": 2}])
    assert best == {"a": 2, "b": 2}


def test_the_climb_leaves_its_start_and_stops_past_the_peak():
    tried = set()

    def score(cell):
        tried.add(tuple(cell.values()))
        return -abs(cell["a"] - 5) - abs(cell["b"] - 1)

    values = {"a": list(range(9)), "b": list(range(4))}
    assert climb(score, values, {"a": 1, "b": 3}) == {"a": 5, "b": 1}
    assert {(4, 1), (6, 1), (5, 0), (5, 2)} <= tried and (7, 1) not in tried


def tune(grid, **settings):
    labeller = Labeller(MeasurePropagation(**settings), tune=grid, calibrate=False)
    return labeller.fit(*load_digits(return_X_y=True), fraction=0.05).report_.findings


def test_a_climb_fits_each_cell_once_and_chooses_real_parameters(caplog):
    values = {"nu_per_mu": [0.5, 10, 20], "mu": [0.5]}
    findings = tune(Grid(values, start={"nu_per_mu": 10, "mu": 0.5}))
    assert findings["chosen"] == {"method.mu": 0.5, "method.nu": 0.25}
    assert [row["method.nu"] for row in findings["grid"]] == [5, 10, 0.25]
    assert "The climb ended at nu_per_mu=0.5" in caplog.text


def test_a_listed_cell_does_not_start_from_the_one_before():
    cells = [{"mu": 0.1, "nu": 0.001}, {"mu": 0.01, "nu": 0.001}]
    both, alone = (tune(Grid(cells=own), max_iter=2, tol=0)["grid"] for own in (cells, cells[1:]))
    assert len(both) == 2 and both[1:] == alone


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cells": [{"mu": 1}, {"nu": 1}]}, "the same keys"),
        ({"cells": [{"mu": 1}], "method": {"nu": [1]}}, "can't go with tune.method"),
        ({"cells": [{"nu_per_mu": 1}]}, "needs values for mu"),
        ({"method": {"mu": [1], "nu": [1]}, "start": {"mu": 1}}, "for each key"),
        ({"method": {"mu": [1]}, "start": {"mu": 2}}, "mu=2"),
        ({"method": {"mu": [1, 2, -1]}, "start": {"mu": 1}}, "mu must"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        tune(Grid(**keys))
