"""The prediction engine depends on a call's arguments, and not on the process's history."""

import subprocess
import sys

from fastmlp import Network
from fastmlp.engines import select_cold_start_backend

SCRIPT = """
import numpy as np
from fastmlp import Network

network, X = Network([30, 50, 4], "tanh"), np.random.default_rng(0).normal(size=(100, 30))
before = network.forward(X)
Network([2, 1]).step([0, 1], [1])
print((network.forward(X) == before).all())
"""


def test_training_another_network_does_not_change_any_bit_of_a_prediction():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).strip() == "True"


def test_cold_start_backend_depends_only_on_the_size_of_the_call():
    models = [Network([30, 100, 4]).model]
    assert {select_cold_start_backend(models, 100_000) for _ in range(20)} == {"arrays"}
    assert select_cold_start_backend(models, 10_000_000) == "compiled"
