import copy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmlp import Activation, Network, TabularRegressor

X = np.random.default_rng(0).normal(size=(30, 3))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def run_module(module, inputs):
    return module(next(module.parameters()).new_tensor(inputs)).numpy(force=True)


def test_networks_convert_both_ways(torch, networks, assert_close):
    for network in networks:
        module = copy.deepcopy(network.to_torch())
        assert_close(run_module(module, X), network.forward(X))
        restored = Network.from_torch(module)
        assert_array_equal(restored.forward(X), network.forward(X))
        assert restored.summary() == network.summary()
        dropouts = [[x.dropout for x in n.model.architecture.layers] for n in (network, restored)]
        assert dropouts[0] == dropouts[1]


@pytest.mark.parametrize("precision", ["float64"])
def test_autograd_gives_the_gradients_of_the_network(torch, networks):
    for network in networks:
        module, Y = network.to_torch(), np.ones((len(X), network.sizes[-1]))
        (((module(torch.tensor(X)) - 1) ** 2).sum(dim=1).mean() / 2).backward()
        gradients = [p.grad for name, p in module.named_parameters() if name.endswith("weight")]
        for actual, expected in zip(gradients, network.gradients(X, Y)[0], strict=True):
            assert_allclose(actual.numpy(), expected, atol=1e-10)


def test_an_mlp_includes_its_scaling(torch, mlp, assert_close):
    model, rows = mlp
    outputs = model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)
    expected = outputs.reshape(len(rows), -1)[:, -model.n_outputs_ :]
    module = model.to_torch()
    assert_close(run_module(module, rows), expected)
    assert_close(Network.from_torch(module).forward(rows), expected)


def test_conversion_copies_the_parameters_and_keeps_what_is_frozen(torch):
    network = Network([3, 2, 2, 1], frozen_layers=[0], train_biases=[True, False, True])
    rng_state = torch.get_rng_state()
    module = network.to_torch()
    assert torch.equal(rng_state, torch.get_rng_state())
    assert [p.requires_grad for p in module.parameters()] == [0, 0, 1, 0, 1, 1]
    restored = Network.from_torch(module)
    assert (restored.frozen_layers, restored.train_biases) == ([0], [True, False, True])
    module[0].weight.zero_()
    assert network.weights[0].all()
    assert restored.weights[0].all()


def test_a_handwritten_module_is_reproduced_and_trains(torch):
    nn = torch.nn
    torch.manual_seed(0)
    relu = nn.ReLU(inplace=True)
    module = nn.Sequential(
        nn.Flatten(),
        nn.Sequential(nn.Linear(3, 5), nn.Dropout(0.1), relu, nn.Identity()),
        *(nn.Linear(5, 4, bias=False), nn.Linear(4, 4), relu, nn.Linear(4, 4), nn.Softplus()),
        *(nn.Linear(4, 2), nn.Softmax(dim=1)),
    ).eval()
    network = Network.from_torch(module, "cross_entropy")
    assert_allclose(network.forward(X), run_module(module, X), atol=1e-6)
    labels = 1 * (X[:, 0] > 0)
    initial_cost = network.cost(X, labels)
    network.train(X, labels, 100, 0.01, "adam")
    assert network.cost(X, labels) < initial_cost / 2


def test_a_module_without_an_exact_equivalent_is_refused_by_name(torch):
    nn = torch.nn

    class DoubledLinear(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    first, hooked, half_frozen = (nn.Linear(3, 3) for _ in range(3))
    hooked.register_forward_hook(lambda module, inputs, output: 2 * output)
    half_frozen.weight.requires_grad_(False)
    for children, message in [
        ([nn.BatchNorm1d(3)], r"module\[1\], BatchNorm1d"),
        ([nn.Sequential(nn.GELU())], r"module\[1\]\[0\], GELU.*approximate='tanh'"),
        ([nn.LeakyReLU(0.2)], "LeakyReLU.*0.01"),
        ([nn.ELU(2.0)], "ELU"),
        ([nn.Softplus(threshold=5)], "Softplus"),
        ([nn.Softmax(dim=0)], "Softmax"),
        ([nn.Softmax(dim=1), nn.Linear(3, 1)], "softmax"),
        ([nn.ReLU(), nn.Tanh()], "Tanh.*directly follow"),
        ([nn.Dropout(), nn.Tanh(), nn.Linear(3, 1)], "Tanh.*directly follow"),
        ([nn.Dropout()], "Dropout.*output layer"),
        ([DoubledLinear(3, 1)], "DoubledLinear"),
        ([hooked], "forward hook"),
        ([first], "shares parameters"),
        ([half_frozen], "Freeze both"),
        ([nn.Linear(3, 1).half()], "torch.float16"),
        ([nn.Linear(4, 1)], "units=3.*inputs=4"),
    ]:
        with pytest.raises(ValueError, match=message):
            Network.from_torch(nn.Sequential(first, *children))
    with pytest.raises(ValueError, match=r"Dropout.*must follow a Linear"):
        Network.from_torch(nn.Sequential(nn.Dropout(), first))
    with pytest.raises(ValueError, match="no Linear layer"):
        Network.from_torch(nn.Sequential())
    with pytest.raises(TypeError, match="not OrderedDict"):
        Network.from_torch(first.state_dict())


def test_tables_and_custom_activations_are_refused(torch):
    with pytest.raises(ValueError, match="custom activation 'sine'"):
        Network([3, 1], Activation("sine", np.sin, np.cos)).to_torch()
    with pytest.raises(ValueError, match="Use to_onnx"):
        TabularRegressor(effort="fast").fit(X, X[:, 0]).to_torch()


def test_only_the_conversion_needs_pytorch():
    script = (
        "import sys; sys.modules['torch'] = None; import fastmlp;"
        "network = fastmlp.Network([2, 1]); print(network.sizes); network.to_torch()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "[2, 1]"
    assert "ImportError: to_torch and from_torch need PyTorch" in result.stderr
