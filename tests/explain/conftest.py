import numpy as np
import pytest

from fastmlp import Network
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense, Embedding


@pytest.fixture
def tabular_network():
    """A network like the table learners': an embedding, then dense layers."""
    embedding = Embedding(knots=(3, 4), ordered=(True, False))
    layers = (embedding, Dense(8, 5, "mish"), Dense(5, 1, "identity"))
    architecture = Architecture(layers)
    parameters = np.random.default_rng(0).normal(size=architecture.size)
    return Network.from_model(Model(architecture, parameters))
