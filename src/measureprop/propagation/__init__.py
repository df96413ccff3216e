"""Solvers over a graph and its labels."""

from measureprop.propagation.driver import Progress
from measureprop.propagation.functions import measure_propagation, squared_loss
from measureprop.propagation.measure import MeasureSolution
from measureprop.propagation.solution import Solution

__all__ = ["MeasureSolution", "Progress", "Solution", "measure_propagation", "squared_loss"]
