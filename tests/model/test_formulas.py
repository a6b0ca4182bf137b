"""The formulas on both engines, against SciPy, scikit-learn and their definitions."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from fastmlp.data.dataset import Dataset
from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.engines.compiled.engine import CompiledEngine
from fastmlp.model.activations import ELEMENTWISE_ACTIVATIONS
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.dropout import RANDOM_BITS_RANGE, generate_random_bits, hash_uint32
from fastmlp.model.layers import Dense

parametrize_engines = pytest.mark.parametrize(
    "engine", [ArrayEngine(), CompiledEngine()], ids=["array", "compiled"]
)
DEFINITIONS = {
    "identity": lambda z: z,
    "relu": lambda z: z * (z > 0),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "leaky_relu": lambda z: np.maximum(z, z / 100),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "selu": lambda z: 1.0507009873554805 * np.where(z > 0, z, 1.6732632423543772 * np.expm1(z)),
    "gelu": lambda z: z * special.expit(np.sqrt(8 / np.pi) * (z + 0.044715 * z**3)),
    "silu": lambda z: z * special.expit(z),
    "mish": lambda z: z * np.tanh(np.logaddexp(0, z)),
    "softplus": lambda z: np.logaddexp(0, z),
    "exp": np.exp,
    "step": lambda z: np.heaviside(z, 0),
}


def build_neuron(activation, dtype, loss="squared_error", setting=0.0):
    architecture = Architecture((Dense(1, 1, activation, bias=False),), loss, setting)
    return Model(architecture, np.ones(1, dtype))


@parametrize_engines
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ELEMENTWISE_ACTIVATIONS)
def test_activations_are_accurate_to_a_few_ulps(engine, name, dtype):
    magnitudes = np.geomspace(1e-12, 4 if name == "gelu" else 80, 2000)
    z = np.concatenate([-magnitudes, [0], magnitudes]).astype(dtype)[:, None]
    max_ulps = 32 if name == "gelu" else 6  # Its exponent is itself a rounded polynomial.
    actual = engine.predict(build_neuron(name, dtype), z)
    np.testing.assert_allclose(
        actual, DEFINITIONS[name](z.astype(float)), max_ulps * np.finfo(dtype).eps
    )


@parametrize_engines
@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid")
@pytest.mark.parametrize("name", [name for name in ELEMENTWISE_ACTIVATIONS if name != "step"])
def test_activations_saturate_and_propagate_nan(engine, name):
    z = np.array([[-1e30], [-200], [200], [1e30], [np.nan]], np.float32)
    expected = DEFINITIONS[name](z.astype(float)).astype(np.float32)
    np.testing.assert_allclose(
        engine.predict(build_neuron(name, np.float32), z), expected, 1e-6, 1e-30
    )


@parametrize_engines
@pytest.mark.parametrize(
    ("loss", "activation", "reference"),
    [
        ("squared_error", "identity", lambda y, h: metrics.mean_squared_error(y, h) / 2),
        ("absolute_error", "identity", metrics.mean_absolute_error),
        ("huber", "identity", lambda y, h: special.huber(0.3, h - y).mean()),
        ("quantile", "identity", lambda y, h: metrics.mean_pinball_loss(y, h, alpha=0.3)),
        ("poisson", "exp", lambda y, h: metrics.mean_poisson_deviance(y, h) / 2),
        ("gamma", "exp", lambda y, h: metrics.mean_gamma_deviance(y, h) / 2),
        ("tweedie", "exp", lambda y, h: metrics.mean_tweedie_deviance(y, h, power=1.3) / 2),
        ("cross_entropy", "sigmoid", metrics.log_loss),
    ],
)
def test_losses_match_their_references(engine, loss, activation, reference):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(50, 1))
    y = rng.integers(2 if loss == "cross_entropy" else 5, size=(50, 1)).astype(float)
    y += 0.5 * (loss == "gamma")
    model = build_neuron(activation, float, loss, 1.3 if loss == "tweedie" else 0.3)
    total, _ = engine.compute_gradient(model, Dataset.from_arrays(z, y))
    assert total / 50 == pytest.approx(reference(y, DEFINITIONS[activation](z)), rel=1e-12)


def test_dropout_bits_are_uniform_and_uncorrelated():
    keys = hash_uint32(np.arange(40, dtype=np.uint32))[:, None, None]
    index = np.arange(40, dtype=np.uint32)
    samples = generate_random_bits(keys, index[:, None], index) / RANDOM_BITS_RANGE
    assert stats.kstest(samples.ravel(), "uniform").pvalue > 0.01
    for axis in range(3):
        assert abs(np.corrcoef(samples.ravel(), np.roll(samples, 1, axis).ravel())[0, 1]) < 0.02
