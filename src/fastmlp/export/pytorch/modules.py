"""The PyTorch modules that correspond to fastmlp's layers, activations and scalings."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from fastmlp.model.activations import LEAKY_RELU_SLOPE

SOFTPLUS_THRESHOLD = 40  # Above it PyTorch returns z, which is then exact in float64.


class Exp(nn.Module):
    def forward(self, z: Tensor) -> Tensor:
        return z.exp()


class Step(nn.Module):
    """1 if z > 0, else 0, with the surrogate derivative of a hidden or an output layer."""

    def __init__(self, is_hidden: bool = False) -> None:
        super().__init__()
        self.is_hidden = is_hidden

    def forward(self, z: Tensor) -> Tensor:
        surrogate = nn.functional.softsign(z) if self.is_hidden else z
        return (z > 0).to(z.dtype) + (surrogate - surrogate.detach())


class MaskedLinear(nn.Linear):
    """A linear layer whose weights have no effect and no gradient where `mask` is False."""

    mask: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight * self.mask, self.bias)


class Residual(nn.Module):
    """x + scale · branch(x), with x truncated or zero-padded to fit."""

    def __init__(self, branch: nn.Sequential, scale: float) -> None:
        super().__init__()
        self.branch, self.scale = branch, scale

    def forward(self, x: Tensor) -> Tensor:
        a = self.branch(x)
        return nn.functional.pad(x, (0, a.shape[-1] - x.shape[-1])) + self.scale * a

    def extra_repr(self) -> str:
        return f"scale={self.scale}"


class Standardize(nn.Module):
    """(x - mean) / scale. Both are buffers, which optimizers do not update."""

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(mean), nn.Buffer(scale)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale


class Unstandardize(Standardize):
    """x · scale + mean."""

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.mean


ACTIVATION_MODULES: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "leaky_relu": partial(nn.LeakyReLU, LEAKY_RELU_SLOPE),
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": partial(nn.GELU, approximate="tanh"),
    "silu": nn.SiLU,
    "mish": nn.Mish,
    "softplus": partial(nn.Softplus, threshold=SOFTPLUS_THRESHOLD),
    "exp": Exp,
    "step": Step,
    "softmax": partial(nn.Softmax, dim=-1),
}
"""The constructor for each activation except "identity", which needs no module."""
