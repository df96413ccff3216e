"""Solvers over a graph and its labels."""

from measureprop.propagation.driver import Progress
from measureprop.propagation.linear import squared_loss
from measureprop.propagation.measure import MeasureSolution, measure_propagation
from measureprop.propagation.solution import Solution

__all__ = ["MeasureSolution", "Progress", "Solution", "measure_propagation", "squared_loss"]
