"""The benchmarked networks, with the data and weights that every implementation receives."""

import math
import random
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

LEVEL_COUNT = 20
SKLEARN_ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")
ACTIVATIONS = (
    *SKLEARN_ACTIVATIONS,
    "leaky_relu",
    "elu",
    "selu",
    "gelu",
    "silu",
    "mish",
    "softplus",
)


@dataclass(frozen=True)
class Shape:
    """One output means regression, and more mean softmax. `batch` divides `rows`."""

    name: str
    layers: tuple[int, ...]
    batch: int
    rows: int
    epochs: int | None = None  # None runs as many epochs as fill the time budget.
    activation: str = "relu"
    solver: str = "adam"
    momentum: float = 0.0
    precision: str = "float32"
    dropout: float = 0.0
    residual: bool = False
    masked: bool = False
    sparse: bool = False
    one_hot: bool = False  # Whether the inputs encode categories of `LEVEL_COUNT` levels.

    @property
    def steps(self):
        return self.rows // self.batch

    @property
    def regression(self):
        return self.layers[-1] == 1

    @property
    def rate(self):
        return 0.01 if self.solver == "sgd" and self.batch > 1 else 0.001

    @property
    def dtype(self):
        """The dtype of the data and of the master weights."""
        return "float64" if self.precision == "float64" else "float32"

    @property
    def parameter_count(self):
        return count_parameters(self.layers)

    @property
    def flop(self):
        """FLOPs per step: three GEMMs per layer, minus the first layer's input gradient."""
        products = [inputs * units for inputs, units in pairwise(self.layers)]
        return 2 * self.batch * (3 * sum(products) - products[0])

    def __str__(self):
        inputs, *hidden, outputs = self.layers
        hidden = [f"{hidden[0]}×{len(hidden)}"] if len(hidden) > 4 else hidden
        options = [
            f"{name} {value}" if isinstance(value, float) else name if value is True else value
            for name in ("activation", "solver", "precision", "dropout", "residual", "masked")
            if (value := getattr(self, name)) != getattr(Shape, name)
        ]
        layers = "-".join(map(str, [inputs, *hidden, outputs]))
        return ", ".join([layers, f"batch {self.batch}", *options])


STANDARD_SHAPES = (
    Shape("tiny", (4, 8, 3), 16, 4096),
    Shape("small", (20, 32, 32, 4), 32, 8192),
    Shape("default", (30, 100, 4), 200, 20_000),
    Shape("medium", (64, 256, 256, 256, 4), 256, 8192),
    Shape("image", (784, 256, 128, 10), 128, 8192),
    Shape("wide", (512, 1024, 1024, 10), 512, 4096),
)
LARGE = STANDARD_SHAPES[3:]
SPARSE = Shape("sparse", (50_000, 100, 20), 200, 1000, epochs=3, sparse=True)
LBFGS = Shape("lbfgs", (30, 100, 4), 2000, 2000, epochs=25, solver="lbfgs", precision="float64")
WIDE_LBFGS = replace(LBFGS, name="wide-lbfgs", layers=(784, 100, 10), batch=200, rows=200)
ONE_HOT = Shape("one-hot", (500, 200, 100, 4), 200, 8000, one_hot=True)
STREAM = Shape("partial_fit", (30, 100, 4), 32, 512)
TEXTBOOK = Shape("textbook", (2, 3, 2, 1), 4, 4, None, "sigmoid", "sgd", precision="float64")


RANDOM_SHAPE_COUNT = 14
MIN_PARAMETER_COUNT, MAX_PARAMETER_COUNT, MAX_BATCH_SIZE = 50, 2_000_000, 1024


def generate_random_shapes(seed):
    """Yield ReLU networks for Adam, evenly spaced over the logarithm of their parameter count.

    The batch sizes are evenly spaced over their logarithm too, and assigned at random. Every width
    is odd, so none is a multiple of a SIMD vector.
    """
    rng = random.Random(seed)
    fractions = np.linspace(0, 1, RANDOM_SHAPE_COUNT).tolist()
    batches = [round(MAX_BATCH_SIZE**fraction) for fraction in fractions]
    batches = rng.sample(batches, len(batches))
    for index, (fraction, batch) in enumerate(zip(fractions, batches, strict=True)):
        size = MIN_PARAMETER_COUNT * (MAX_PARAMETER_COUNT / MIN_PARAMETER_COUNT) ** fraction
        hidden = [rng.uniform(-0.5, 0.5) for _ in range(rng.randint(1, 3))]
        proportions = np.exp([rng.uniform(-1.5, 0.5), *hidden]).tolist()
        outputs = rng.choice([1, 3, 5, 7, 11, 13, 21][: 3 + index // 3])
        candidates = (
            (*(max(3, round(scale * proportion)) | 1 for proportion in proportions), outputs)
            for scale in range(1, 4000)
        )
        layers = min(candidates, key=lambda layers: abs(count_parameters(layers) - size))
        # An epoch amortizes JAX's dispatch, and takes the slowest peer well under a second.
        steps = min(256, max(4, int(1e9 / size / (batch + 16)), math.ceil(64 / batch)))
        yield Shape(f"random-{index + 1}", layers, batch, batch * steps)


def count_parameters(layers):
    return sum((inputs + 1) * units for inputs, units in pairwise(layers))


def generate_option_shapes(seed):
    """Yield shapes with odd widths that cover every activation, solver and extreme size."""
    rng = random.Random(seed)

    def sample_log_uniform(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def sample_odd_width(high=300):
        return sample_log_uniform(5, high) | 1

    activations = rng.sample(ACTIVATIONS, len(ACTIVATIONS))
    variants = {
        "lbfgs": {"solver": "lbfgs", "epochs": 10, "precision": "float64"},
        "batch-1": {"batch": 1},
        "full-batch": {},
        "1-output": {"outputs": 1},
        "1000-outputs": {"outputs": 1000},
        "deep": {
            "hidden": [sample_odd_width(64)] * 24,
            "residual": True,
            "batch": sample_log_uniform(16, 128),
        },
        "sgd": {"solver": "sgd", "momentum": 0.9},
        "adamw": {"solver": "adamw"},
        "float64": {"precision": "float64"},
        "dropout": {"dropout": rng.choice([0.1, 0.2, 0.5])},
        "masks": {"masked": True},
    }
    # L-BFGS comes first, and its only peer is scikit-learn.
    activations.sort(key=rng.choice(SKLEARN_ACTIVATIONS).__ne__)
    for (name, options), activation in zip(variants.items(), activations, strict=True):
        hidden = options.pop("hidden", [sample_odd_width() for _ in range(rng.randint(1, 4))])
        outputs = options.pop("outputs", sample_log_uniform(3, 100))
        batch = options.pop("batch", sample_log_uniform(2, 512))
        rows = batch * max(8, math.ceil(max(256, outputs) / batch))
        if name in ("lbfgs", "full-batch"):
            batch = rows
        layers = (sample_odd_width(), *hidden, outputs)
        yield Shape(name, layers, batch, rows, activation=activation, **options)


@lru_cache(maxsize=1)
def generate_data(shape):
    """Return inputs and linearly generated targets. Every class occurs."""
    rng = np.random.default_rng(0)
    inputs, *_, outputs = shape.layers
    if shape.sparse:
        X = generate_documents(shape.rows, inputs, rng).astype(shape.dtype)
    elif shape.one_hot:
        codes = rng.integers(LEVEL_COUNT, size=(shape.rows, inputs // LEVEL_COUNT))
        X = np.eye(LEVEL_COUNT, dtype=shape.dtype)[codes].reshape(shape.rows, inputs)
    else:
        X = rng.standard_normal((shape.rows, inputs), dtype=shape.dtype)
    scores = X @ rng.standard_normal((inputs, outputs), dtype=shape.dtype) / math.sqrt(inputs)
    if shape.regression:
        return X, scores[:, 0]
    y = scores.argmax(axis=1)
    y[:outputs] = range(outputs)
    return X, y


def generate_documents(rows, vocabulary, rng, length=100):
    """Return a sparse matrix of word counts, with Zipf-distributed word frequencies."""
    from scipy.sparse import csr_matrix

    frequencies = 1 / np.arange(1, vocabulary + 1)
    words = rng.choice(vocabulary, rows * length, p=frequencies / frequencies.sum())
    indices = np.repeat(range(rows), length), rng.permutation(vocabulary)[words]
    return csr_matrix((np.full(len(words), length**-0.5), indices), shape=(rows, vocabulary))


def generate_weights(shape):
    """Return Glorot-initialized weights (inputs, units) and biases for each layer."""
    rng = np.random.default_rng(1)
    return [
        tuple(
            rng.uniform(-1, 1, size).astype(shape.dtype) * math.sqrt(6 / (inputs + units))
            for size in ((inputs, units), units)
        )
        for inputs, units in pairwise(shape.layers)
    ]


def generate_masks(shape):
    """Return for each layer a boolean mask (inputs, units) of density 0.5, or None."""
    rng = np.random.default_rng(2)
    return [rng.random(size) < 0.5 if shape.masked else None for size in pairwise(shape.layers)]


def get_residual_scale(shape, layer):
    """Return the scale of `layer`'s residual branch, or None if it is not residual."""
    hidden = len(shape.layers) - 2
    return min(1.0, 2 / (hidden - 1)) if shape.residual and 0 < layer < hidden else None


def check_probabilities(shape, X, actual):
    """Assert that the first rows of `actual` match a NumPy reference ReLU network."""
    a = X[:100]
    for W, b in generate_weights(shape):
        z = a @ W + b
        a = np.maximum(z, 0)
    expected = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(actual[:100], expected, atol=1e-4)


def make_repeating_run(call):
    """Return a `run(count)` that invokes `call` `count` times and returns no losses."""

    def run(count):
        for _ in range(count):
            call()

    return run
