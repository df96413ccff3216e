"""Neighbour search, edge weights and node ordering."""

from measureprop.graph.functions import mutual_knn_graph, radius_graph
from measureprop.graph.graph import Graph, knn_graph
from measureprop.graph.ordering import order_nodes
from measureprop.graph.search.neighbors import nearest_neighbors

__all__ = [
    "Graph",
    "knn_graph",
    "mutual_knn_graph",
    "nearest_neighbors",
    "order_nodes",
    "radius_graph",
]
