"""Imported once by a fork server, so that each learner that it forks starts with its modules and kernels loaded."""

import numpy as np

import streamboost.cli
import streamboost.commands.consume

X = np.random.default_rng(0).normal(size=(3000, 3))
streamboost.StreamBoostClassifier(threads=1).predict_then_learn(X, X[:, 0] > 0)
