"""Imported by the server that commands are forked from, so that each finds its code loaded."""

import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
import skops.io  # noqa: F401
import sqlalchemy.orm
from sklearn import cluster, ensemble, neural_network  # noqa: F401
from sklearn.datasets import make_moons

import measureprop.app.cli
import measureprop.app.report.overview
import measureprop.app.report.summary
import measureprop.app.sweep

sqlalchemy.orm.configure_mappers()
X, y = make_moons(60, noise=0.05, random_state=0)
y[10:] = -1
measureprop.MeasurePropagation(n_jobs=1).fit(X, y).predict(X)
