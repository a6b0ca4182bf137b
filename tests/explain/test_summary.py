import numpy as np

from fastmlp import Network


def test_masked_weights_and_disabled_biases_are_not_counted():
    summary = Network([4, 4, 2], bias=[True, False], connections=[np.eye(4), None]).summary()
    assert (summary.parameters, summary.multiply_adds) == (4 + 4 + 8, 4 + 8)
    assert [layer.kind for layer in summary.layers] == ["local sigmoid", "sigmoid (no bias)"]


def test_identical_layers_are_grouped_on_one_line():
    summary = Network([3, *[10] * 152, 1], "relu", residual=True).summary()
    assert [" ".join(line.split()) for line in str(summary).splitlines()[1:]] == [
        "1 input 3 0 0",
        "2 relu 10 40 30",
        "3-153 residual relu 10 151 × 110 151 × 100",
        "154 relu 1 11 10",
        "Total 16,661 15,140",
    ]


def test_frozen_embedding_tables_are_not_counted(tabular_network):
    assert tabular_network.summary().parameters == tabular_network.model.parameters.size - 7 * 4
    assert repr(tabular_network) == "<Network 2-8-5-1: embedding, mish, identity; squared_error>"
