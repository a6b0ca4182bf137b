"""Held-out evaluation of a model, for the command line and for Python.

`task` decides what is predicted from what, `split` which rows are held out, `leakage` whether a
column leaks the target, and `metrics` how accurate predictions are. `holdout` runs these steps
for a new model, and `scoring` scores a saved one. `distributions` compares new rows with the
training rows.
"""

from fastmlp.evaluation.holdout import evaluate_holdout
from fastmlp.evaluation.scoring import evaluate_model
from fastmlp.evaluation.task import load_task

__all__ = ["evaluate_holdout", "evaluate_model", "load_task"]
