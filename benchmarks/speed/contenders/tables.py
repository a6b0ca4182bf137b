"""`TabularClassifier` on a raw frame, with scikit-learn's default boosted trees for scale."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.speed.shapes import generate_data, make_repeating_run
from fastmlp import TabularClassifier


def prepare_fastmlp(shape):
    return _prepare_run(TabularClassifier(random_state=0), shape)


def prepare_boosted_trees(shape):
    return _prepare_run(HistGradientBoostingClassifier(random_state=0), shape)


def _prepare_run(model, shape):
    """Return a run of `fit`, or of `predict_proba` on `shape.batch` rows if that is nonzero."""
    X, y = _generate_frame(shape)
    if not shape.batch:
        return make_repeating_run(lambda: model.fit(X, y))
    model.fit(X[:1000], y[:1000])
    if model.score(X[-1000:], y[-1000:]) <= np.bincount(y).max() / len(y):
        raise RuntimeError("The model did no better than guessing.")
    rows = X[: shape.batch]
    return make_repeating_run(lambda: model.predict_proba(rows))


def _generate_frame(shape):
    """Return a frame with a third of its columns categorical and a third partly missing, and y."""
    X, y = generate_data(shape)
    frame = pd.DataFrame(X).add_prefix("column ")
    for name in frame.columns[::3]:
        frame[name] = pd.qcut(frame[name], 8, labels=list("abcdefgh"))
    for name in frame.columns[1::3]:
        frame[name] = frame[name].mask(frame[name] > 1.5)
    return frame, y
