"""`Network`: the textbook network, on the same engines and training loop as the estimators."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fastmlp import export, storage
from fastmlp.blocks import map_row_blocks
from fastmlp.data.cluster import compute_together
from fastmlp.data.dataset import Dataset
from fastmlp.data.rows import load_fit_arguments, map_rows
from fastmlp.data.shards import ShardedArray
from fastmlp.data.validation import build_dataset, describe_unscaled_arrays
from fastmlp.engines import (
    DEVICES,
    Backend,
    EngineConfig,
    open_prediction_engine,
    select_cold_start_backend,
)
from fastmlp.engines.arrays.engine import CHUNK_ROW_COUNT
from fastmlp.engines.contract import Engine
from fastmlp.engines.jacobian import compute_jacobian
from fastmlp.explain.gradient_check import GradientCheck, check_gradients
from fastmlp.explain.summary import Summary, summarize_architecture
from fastmlp.explain.trace import Trace, build_trace
from fastmlp.model.activations import Activation
from fastmlp.model.architecture import PRECISIONS, Model
from fastmlp.model.builder import build_architecture
from fastmlp.model.initializers import initialize_fan_in, initialize_normal
from fastmlp.model.primitives import Array
from fastmlp.model.validation import (
    validate_array,
    validate_count,
    validate_examples,
    validate_flag,
    validate_inputs,
    validate_number,
)
from fastmlp.model.views import TensorList
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.messages import warn_caller
from fastmlp.tables.scaling import Scaling
from fastmlp.training import network_options
from fastmlp.training.checkpoint import open_checkpoint
from fastmlp.training.cost import Cost, compute_cost
from fastmlp.training.job import TrainingJob, Validation
from fastmlp.training.loop import TrainingSession
from fastmlp.training.progress import open_progress_bar
from fastmlp.training.settings import Settings, check_choice
from fastmlp.training.state import Epoch, History, State
from fastmlp.training.stepper import Stepper

if TYPE_CHECKING:
    from torch import nn

MAX_STEPPER_INPUT_SIZE = 2**14  # Up to this many values, a copy costs less than a new session.


class Network:
    """A multilayer perceptron: z(l+1) = W(l) a(l) + b(l) and a(l+1) = f(z(l+1)), from a(1) = x.

    `X` is (rows, inputs) and `Y` is (rows, outputs), or one such row each. `Y` may also be (rows,):
    values for a single output, or class indices for softmax. To train on the cluster of a
    `distributed.Client`, pass X as a Dask array.

    Parameters
    ----------
    sizes
        The units in each layer, input first.
    activation
        A name or an `Activation` for every weight layer, output included, or a list with one each.
    bias
        Whether a layer has biases: one value, or one for each weight layer.
    loss
        "squared_error", "cross_entropy", "absolute_error", "huber", "quantile", "poisson", "gamma"
        or "tweedie".
    weight_decay
        λ in the cost's (λ/2) Σ W². It is not divided by the number of examples.
    residual
        Whether each hidden layer after the first adds its input to its output.
    connections
        For each weight layer, None or a 0/1 mask of shape (units out, units in).
    random_state
        Seeds the weights, the shuffling and dropout. None takes a fresh seed.
    initializer
        "he", "glorot", "zeros" or a standard deviation, for normal weights and zero biases. None
        scales each layer's weights to suit its activation.
    train_biases
        False freezes the biases: one value, or one for each weight layer.
    frozen_layers
        Indices into `weights` of the layers that training does not update.
    dropout
        The fraction of units dropped in training: one value, or one for each hidden layer.
    loss_setting
        Huber's threshold (1 by default), the quantile (0.5), or Tweedie's power (1.5).
    precision
        "float64", "float32", or "bfloat16" for float32 with faster products in training.
    n_threads
        None uses every core. The results do not depend on it.
    device
        "cpu" or "gpu": where `train` and `step` run.
    verbose
        Whether `train` shows a progress bar.

    Attributes
    ----------
    weights, biases : list of ndarray
        Writable views of each weight layer's parameters.
    history : History
        The cost in every epoch and step so far.

    Examples
    --------
    >>> from fastmlp import Network
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> network = Network([2, 3, 2, 1], "sigmoid")
    >>> history = network.train(X, y, epochs=5000, learning_rate=2.0)
    >>> network.forward(X).round().ravel()
    array([0., 1., 1., 0.])
    """

    # These stay open between calls of `step`.
    _step_engine: Engine | None = None
    _step_cache: tuple[tuple[Any, ...], Stepper] | None = None  # With the key of its last batch.

    # The scalings of an estimator's `network_`. X and Y are given and returned unscaled.
    _input_scaling: Scaling | None = None
    _output_scaling: Scaling | None = None
    _is_trained = False  # If so, the kernels are loaded, and they predict sooner than NumPy.

    frozen_layers: Sequence[int] | None = None

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Activation | Sequence[str | Activation] = "sigmoid",
        bias: bool | Sequence[bool] = True,
        loss: str = "squared_error",
        weight_decay: float = 0.0,
        residual: bool = False,
        connections: Sequence[ArrayLike | None] | None = None,
        random_state: int | None = 0,
        *,
        initializer: str | float | None = None,
        train_biases: bool | Sequence[bool] = True,
        frozen_layers: Sequence[int] | None = None,
        dropout: float | Sequence[float] = 0.0,
        loss_setting: float | None = None,
        precision: str = "float64",
        n_threads: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        check_choice("precision", precision, PRECISIONS)
        check_choice("device", device, DEVICES)
        architecture = build_architecture(
            sizes, activation, bias, connections, dropout, residual, loss, loss_setting
        )
        if device == "gpu" or precision == "bfloat16":
            option = "device='gpu'" if device == "gpu" else "precision='bfloat16'"
            architecture.check_built_in_activations(f"use {option} for", "it runs on NumPy")
        rng, dtype = np.random.RandomState(random_state), PRECISIONS[precision]
        model = (
            initialize_fan_in(architecture, rng, dtype)
            if initializer is None
            else initialize_normal(architecture, rng, dtype, initializer)
        )
        self._initialize_state(model, rng, n_threads)
        self._precision, self._is_seeded = precision, random_state is not None
        self._device = device
        self.weight_decay = validate_number("weight_decay", weight_decay)
        self.train_biases, self.frozen_layers, self.verbose = train_biases, frozen_layers, verbose
        self._validate_options()
        _validate_verbose(verbose)

    @classmethod
    def from_model(cls, model: Model, n_threads: int | None = None) -> Network:
        """Return a `Network` that shares the parameters of `model`."""
        network = cls.__new__(cls)
        network._initialize_state(model, np.random.RandomState(0), n_threads)
        network.weight_decay, network.train_biases, network.verbose = 0.0, True, False
        return network

    @classmethod
    def from_predictor(cls, predictor: Predictor, n_threads: int | None = None) -> Network:
        """Return a `Network` that shares the parameters and the scalings of `predictor`."""
        network = cls.from_model(predictor.models[0], n_threads)
        network._input_scaling = cast(Scaling | None, predictor.encoding)
        network._output_scaling = getattr(predictor.target, "scaling", None)
        network._is_trained = True
        return network

    @classmethod
    def from_torch(
        cls, module: nn.Module, loss: str = "squared_error", *, loss_setting: float | None = None
    ) -> Network:
        """Return a copy of a PyTorch module. A child with no exact equivalent is refused by name.

        Parameters
        ----------
        module
            A `torch.nn.Sequential` of `Linear`, activation and `Dropout` modules.
        loss
            The loss for further training, as in the constructor.
        loss_setting
            That loss's setting, as in the constructor.

        Returns
        -------
        Network
            A network in the module's precision. Parameters that require no gradient are frozen.

        Examples
        --------
        >>> from torch import nn
        >>> from fastmlp import Network
        >>> Network.from_torch(nn.Sequential(nn.Linear(2, 3), nn.Tanh()))
        <Network 2-3: tanh; squared_error>
        """
        from fastmlp.export.pytorch.reader import read_sequential

        predictor, frozen_layers, train_biases = read_sequential(module, loss, loss_setting)
        network = cls.from_predictor(predictor)
        network.frozen_layers, network.train_biases = frozen_layers, train_biases
        network._is_trained = False
        return network

    @property
    def sizes(self) -> list[int]:
        """The number of units in each layer, input first."""
        architecture = self.model.architecture
        return [architecture.inputs, *(layer.units for layer in architecture.layers)]

    @property
    def weights(self) -> TensorList:
        """Writable views, (units out, units in). `weights[0]` is W(1)."""
        parameters = self._get_masked_model().export_parameters()
        return TensorList("weights", self._get_tensor_views(parameters, "weights"))

    @weights.setter
    def weights(self, values: Sequence[ArrayLike]) -> None:
        self.weights[:] = values

    @property
    def biases(self) -> TensorList:
        """Writable views. A layer without biases has an empty one."""
        return TensorList("biases", self._get_tensor_views(self.model.export_parameters(), "bias"))

    @biases.setter
    def biases(self, values: Sequence[ArrayLike]) -> None:
        self.biases[:] = values

    @property
    def history(self) -> History:
        """The cost in every epoch and step so far."""
        return self._state.history

    def forward(self, X: ArrayLike) -> Array:
        """Compute the output h(x).

        Parameters
        ----------
        X : array-like of shape (rows, inputs), or one row
            The inputs.

        Returns
        -------
        ndarray
            Of shape (rows, outputs), or (outputs,) for one row.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([2, 1], "sigmoid", initializer="zeros").forward([1, 3])
        array([0.5])
        """
        model = self._get_masked_model()
        inputs = validate_inputs(model, _scale_array("X", self._input_scaling, X))
        rows = inputs if inputs.ndim == 2 else inputs[None]
        engine = open_prediction_engine(self._n_threads, self._select_backend(len(rows)))
        outputs = engine.predict(model, rows)
        outputs = self._output_scaling.decode(outputs) if self._output_scaling else outputs
        return outputs if inputs.ndim == 2 else outputs[0]

    def jacobian(self, X: ArrayLike) -> Array:
        """Compute the derivative of each output by each input.

        Parameters
        ----------
        X : array-like of shape (rows, inputs), or one row
            The inputs.

        Returns
        -------
        ndarray
            Of shape (rows, outputs, inputs), or (outputs, inputs) for one row.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([3, 4, 2]).jacobian([1, 0, 1]).shape
        (2, 3)
        """
        model = self._get_checked_model()
        inputs = validate_inputs(model, _scale_array("X", self._input_scaling, X))
        jacobian = map_row_blocks(
            partial(compute_jacobian, model), np.atleast_2d(inputs), CHUNK_ROW_COUNT
        )
        if self._input_scaling:
            jacobian /= self._input_scaling.scale
        if self._output_scaling:
            jacobian *= self._output_scaling.scale[:, None]
        return jacobian if inputs.ndim == 2 else jacobian[0]

    def cost(self, X: ArrayLike, Y: ArrayLike) -> float:
        """Compute the cost J.

        Parameters
        ----------
        X : array-like of shape (rows, inputs), or one row
            The inputs.
        Y : array-like of shape (rows, outputs), or one row
            The targets.

        Returns
        -------
        float
            The mean loss over the examples, plus (λ/2) Σ W².

        Examples
        --------
        >>> from fastmlp import Network
        >>> network = Network([1, 1], "identity", initializer="zeros")
        >>> network.cost([1], [2])
        2.0
        """
        return self._compute_cost(self._get_checked_model(), X, Y).total

    def gradients(self, X: ArrayLike, Y: ArrayLike) -> tuple[list[Array], list[Array]]:
        """Compute the gradients of J by back-propagation, including the term λ W.

        Parameters
        ----------
        X : array-like of shape (rows, inputs), or one row
            The inputs.
        Y : array-like of shape (rows, outputs), or one row
            The targets.

        Returns
        -------
        weight_gradients : list of ndarray
            ∂J/∂W, shaped like `weights`.
        bias_gradients : list of ndarray
            ∂J/∂b, shaped like `biases`.

        Examples
        --------
        >>> from fastmlp import Network
        >>> network = Network([1, 1], "identity", initializer="zeros")
        >>> network.gradients([3], [2])
        ([array([[-6.]])], [array([-2.])])
        """
        gradient = self._compute_cost(self._get_checked_model(), X, Y).gradient
        return self._get_tensor_views(gradient, "weights"), self._get_tensor_views(gradient, "bias")

    def step(self, X: ArrayLike, Y: ArrayLike, learning_rate: float = 0.5) -> float:
        """Take one step of batch gradient descent.

        Parameters
        ----------
        X : array-like of shape (rows, inputs), or one row
            The inputs.
        Y : array-like of shape (rows, outputs), or one row
            The targets.
        learning_rate
            The step size α.

        Returns
        -------
        float
            J before the step.

        Examples
        --------
        >>> from fastmlp import Network
        >>> network = Network([1, 1], "identity", initializer="zeros")
        >>> network.step([1], [2], learning_rate=0.5), network.cost([1], [2])
        (2.0, 0.0)
        """
        model, learning_rate = (
            self._get_masked_model(),
            validate_number("learning_rate", learning_rate),
        )
        options = self._validate_options()
        options.check_trainable()
        dataset = self._build_dataset(model, *compute_together(X, Y))
        shapes = dataset.inputs.shape, dataset.targets.shape
        key = model, *shapes, options.train_biases, options.frozen_layers
        if self._step_cache is None or self._step_cache[0] != key:
            if self._step_engine is None or self._step_engine.models[0] is not model:
                self._step_engine = self._open_engine()
                _warn_if_unscaled(dataset)
            job = TrainingJob(dataset, self._build_step_settings(learning_rate), self._state)
            self._is_trained = True
            if self._device != "cpu" or math.prod(key[1]) > MAX_STEPPER_INPUT_SIZE:
                return TrainingSession(self._step_engine, [job]).run_jobs()[0].loss
            self._step_cache = key, Stepper(self._step_engine, job)
        return self._step_cache[1].take_step(dataset, learning_rate, options.l2_penalty)

    def train(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        epochs: int = 1000,
        learning_rate: float | None = None,
        solver: str = "sgd",
        batch_size: int | None = None,
        *,
        momentum: float | None = None,
        schedule: str = "constant",
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        callbacks: Sequence[Callable[[Epoch], object]] = (),
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> History:
        """Train from the current weights and solver state.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
            The inputs.
        Y : array-like of shape (rows, outputs)
            The targets.
        epochs
            The number of passes over the rows. For "lbfgs" and "lm", the maximum iteration count.
        learning_rate
            None is 0.5 for "sgd", 0.05 for "nesterov", 0.1 for "adagrad", else 0.001.
        solver
            "sgd", "nesterov", "adagrad", "rmsprop", "adam", "adamw" (λ is then decoupled), "lbfgs"
            or "lm" (Levenberg-Marquardt).
        batch_size
            None takes the whole set in each step. Smaller batches are shuffled.
        momentum
            For "sgd", Polyak's, 0 by default. For "nesterov", 0.9 by default.
        schedule
            "constant", "cosine", "cycles" or "invscaling".
        validation
            (X, Y), whose mean loss is recorded after each epoch.
        callbacks
            Each is given an `Epoch` after each epoch, and stops training by returning True.
        checkpoint
            A file from which the same call resumes if the process is killed.

        Returns
        -------
        History
            The epochs of this call.

        Examples
        --------
        >>> from fastmlp import Network
        >>> network = Network([1, 1], "identity", initializer="zeros")
        >>> network.train([[1]], [2], epochs=3, learning_rate=0.25).loss
        [2.0, 0.5, 0.125]
        """
        options = self._validate_options()
        options.check_trainable()
        settings = network_options.build_train_settings(
            self._build_step_settings(),
            epochs,
            learning_rate,
            solver,
            batch_size,
            momentum,
            schedule,
        )
        model, state, history = self._get_masked_model(), self._state, self.history
        X, Y, *validation_arrays = load_fit_arguments(
            X, Y, *(() if validation is None else validation)
        )
        datasets, validation_set = [self._build_dataset(model, X, Y)], None
        if validation is not None:
            datasets.append(self._build_dataset(model, *validation_arrays))
            validation_set = Validation(datasets[1], lambda _: np.nan, early_stopping=False)
        start, validation_start = len(history.loss), len(history.validation_loss)
        network_options.clear_frozen_moments(state, settings, model.architecture)
        initial_state = (model.parameters, state.moments) if self._is_seeded else None
        fingerprint = {"starting weights": initial_state, "precision": self._precision}
        fingerprint |= options._asdict()
        with (
            open_checkpoint(checkpoint, fingerprint) as store,
            open_progress_bar(_validate_verbose(self.verbose)) as progress,
            closing(self._open_engine(datasets)) as engine,
        ):
            if store:
                store.restore_rng_state(state.rng)
            job = TrainingJob(
                datasets[0], settings, state, validation_set, callbacks, None, progress, store
            )
            TrainingSession(engine, [job]).run_jobs()
        self._is_trained = True
        _warn_if_unscaled(datasets[0])
        return history.slice_epochs(start, validation_start)

    def trace(self, x: ArrayLike, y: ArrayLike | None = None, learning_rate: float = 0.5) -> Trace:
        """Compute every intermediate value of one step, without changing the network.

        Parameters
        ----------
        x
            One example's inputs, or a batch with a row for each example.
        y
            The targets. None traces the forward pass only.
        learning_rate
            The step size α, for the new weights.

        Returns
        -------
        Trace
            The values, which print as equations.

        Examples
        --------
        >>> from fastmlp import Network
        >>> network = Network([1, 1], "identity", initializer="zeros")
        >>> network.trace([3], [2], learning_rate=0.5).layers[0].new_weights
        array([[3.]])
        """
        model, options = self._get_checked_model(), self._validate_options()
        x, y = self._scale_examples(*compute_together(x, y))
        learning_rate = validate_number("learning_rate", learning_rate)
        if y is None:
            inputs, targets = np.atleast_2d(validate_inputs(model, x)), None
        else:
            inputs, targets = validate_examples(model, x, y)
        return build_trace(model, inputs, targets, learning_rate, *options)

    def check_gradients(self, X: ArrayLike, Y: ArrayLike) -> GradientCheck:
        """Compare back-propagation with central differences, layer by layer, in float64.

        Parameters
        ----------
        X : array-like of shape (rows, inputs), or one row
            The inputs.
        Y : array-like of shape (rows, outputs), or one row
            The targets.

        Returns
        -------
        GradientCheck
            Each layer's relative error. A large layer's parameters are sampled.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([2, 3, 1]).check_gradients([1, 0], [1]).passed
        True
        """
        model = self._get_checked_model()
        model = Model(model.architecture, model.parameters.astype(np.float64))
        dataset = Dataset.from_arrays(*validate_examples(model, *self._scale_examples(X, Y)))
        gradient = self._compute_cost(model, X, Y).gradient
        return check_gradients(model, dataset, self.weight_decay, gradient)

    def summary(self) -> Summary:
        """Count each layer's parameters, and its multiply-adds per example.

        Returns
        -------
        Summary
            The counts, which print as a table.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([2, 3, 1]).summary().parameters
        13
        """
        return summarize_architecture(self.model.architecture)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file for `fastmlp.load`.

        Parameters
        ----------
        path
            The file to write. It is replaced atomically.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([2, 1]).save("network.fastmlp")
        """
        l2_penalty, train_biases, frozen_layers = self._validate_options()
        options = {
            "weight_decay": l2_penalty,
            "train_biases": list(train_biases) if len(set(train_biases)) > 1 else train_biases[0],
            "frozen_layers": list(frozen_layers) or None,
            "n_threads": self._n_threads,
            "verbose": _validate_verbose(self.verbose),
        }
        predictor, histories = self._build_predictor(), [vars(self.history)]
        artifact = storage.Stored("Network", predictor, options, {}, histories, table=self._table)
        storage.write(path, artifact)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write `forward` as an ONNX model. It needs the `onnx` extra.

        Parameters
        ----------
        path
            The file to write. It is replaced atomically.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([2, 1]).to_onnx("network.onnx")
        """
        export.write_onnx(path, self._get_export_source())

    def to_c(self, path: str | os.PathLike[str]) -> None:
        """Write `forward` as one C99 header.

        Parameters
        ----------
        path
            The header to write. Its stem is the prefix of every C name.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([2, 1]).to_c("network.h")
        """
        export.write_c(path, self._get_export_source())

    def to_torch(self) -> nn.Sequential:
        """Return `forward` as a PyTorch module, with a copy of the parameters.

        Returns
        -------
        torch.nn.Sequential
            In evaluation mode. Frozen parameters require no gradient.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([2, 1], "tanh").to_torch()[1]
        Tanh()
        """
        from fastmlp.export.pytorch.writer import build_sequential

        _, train_biases, frozen_layers = self._validate_options()
        frozen_biases = [index for index, is_trained in enumerate(train_biases) if not is_trained]
        return build_sequential(self._build_predictor(), frozen_layers, frozen_biases)

    def __repr__(self) -> str:
        runs = [(size, len(list(run))) for size, run in groupby(self.sizes)]
        sizes = [f"{size}×{n}" if n > 3 else "-".join([str(size)] * n) for size, n in runs]
        kinds = dict.fromkeys(layer.kind for layer in self.summary().layers)
        return f"<Network {'-'.join(sizes)}: {', '.join(kinds)}; {self.model.architecture.loss}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_step_")}

    @classmethod
    def _from_stored(cls, artifact: storage.Stored) -> Network:
        get_option = artifact.parameters.get
        network = cls.from_predictor(artifact.predictor, get_option("n_threads"))
        network.weight_decay = validate_number("weight_decay", get_option("weight_decay", 0.0))
        network.train_biases = get_option("train_biases", True)
        network.frozen_layers = get_option("frozen_layers")
        network.verbose = get_option("verbose", False)
        network._table = artifact.table
        for history in artifact.histories:
            network._state.history = History(**history)
        network._is_trained = bool(network.history.loss)  # It predicts the bits that it did.
        return network

    def _initialize_state(
        self, model: Model, rng: np.random.RandomState, n_threads: int | None
    ) -> None:
        self.model, self._state = model, State(rng)
        self._precision, self._is_seeded = model.parameters.dtype.name, True
        self._device = "cpu"
        self._table: Mapping[str, Any] = {}  # The metadata of a loaded model file.
        self._n_threads = None if n_threads is None else validate_count("n_threads", n_threads)

    def _open_engine(self, datasets: Sequence[Dataset] = ()) -> Engine:
        backend: Backend = "arrays" if self.model.architecture.custom_activations else "compiled"
        config = EngineConfig(self._n_threads, self._precision, self._device, backend)
        return config.open_engine([self.model], datasets)

    def _get_masked_model(self) -> Model:
        self.model.apply_masks()  # An in-place write may have set masked weights.
        return self.model

    def _get_checked_model(self) -> Model:
        self._get_masked_model().check_parameters()
        return self.model

    def _build_predictor(self) -> Predictor:
        self.model.architecture.check_built_in_activations("save or export", "a file holds no code")
        models = [self._get_masked_model()]
        return Predictor(self._input_scaling, models, Numbers(self._output_scaling))

    def _get_export_source(self) -> Predictor | Model:
        predictor = self._build_predictor()
        return predictor if self._input_scaling else predictor.models[0]

    def _select_backend(self, row_count: int, is_warm: bool = True) -> Backend:
        """Return the backend for `row_count` rows. `is_warm` counts on the kernels of training."""
        if self.model.architecture.custom_activations:
            return "arrays"
        if is_warm and self._is_trained:
            return "compiled"
        return select_cold_start_backend([self.model], row_count)

    def _validate_options(self) -> network_options.StepOptions:
        layer_count = len(self.model.architecture.layers)
        return network_options.validate_step_options(
            self.weight_decay, self.train_biases, self.frozen_layers, layer_count
        )

    def _build_step_settings(self, learning_rate: float = 0.0) -> Settings:
        learning_rate = validate_number("learning_rate", learning_rate)
        return network_options.build_step_settings(learning_rate, self._validate_options())

    def _scale_examples(self, X: Any, Y: Any) -> tuple[Any, Any]:
        if self._input_scaling is None:
            return X, Y
        X = map_rows(X, partial(_scale_array, "X", self._input_scaling))
        return X, None if Y is None else _scale_array("Y", self._output_scaling, Y)

    def _build_dataset(self, model: Model, X: Any, Y: Any) -> Dataset:
        dataset = build_dataset(model, *self._scale_examples(X, Y))
        if isinstance(dataset.inputs, ShardedArray):
            model.architecture.check_built_in_activations("use a cluster for", "it runs on NumPy")
        return dataset

    def _compute_cost(self, model: Model, X: Any, Y: Any) -> Cost:
        """Return the cost on the CPU or the cluster, in the precision of `model`'s parameters."""
        dataset = self._build_dataset(model, *load_fit_arguments(X, Y))
        backend = self._select_backend(dataset.row_count, is_warm=False)
        engine = EngineConfig(self._n_threads, backend=backend).open_engine([model], [dataset])
        return compute_cost(engine, model, dataset, self._build_step_settings())

    def _get_tensor_views(self, vector: Array, name: str) -> list[Array]:
        return [layer.get(name, vector[:0]).T for layer in self.model.architecture.split(vector)]


def _scale_array(name: str, scaling: Scaling | None, values: Any) -> Any:
    """Return `values` encoded by any `scaling`. A wrong width is left to the caller's check."""
    if scaling is None:
        return values
    is_float32 = getattr(values, "dtype", None) == np.float32
    values = validate_array(name, values, np.float32 if is_float32 else np.float64)
    is_aligned = len(scaling.mean) == 1 or values.shape[-1:] == scaling.mean.shape
    return scaling.encode(values) if is_aligned else values


def _validate_verbose(value: Any) -> bool:
    return bool(value) if isinstance(value, Integral) else validate_flag("verbose", value)


def _warn_if_unscaled(dataset: Dataset) -> None:
    if details := describe_unscaled_arrays({"X": dataset.inputs, "Y": dataset.targets}):
        warn_caller(
            f"The network may learn little or nothing, because the data is unscaled ({details}). "
            "Scale it to about ±1.",
            UserWarning,
        )
