"""ONNX Runtime, on a plain graph of Gemm, Relu and Softmax."""

import onnxruntime
from joblib import cpu_count
from onnx import TensorProto, helper, numpy_helper

from benchmarks.speed.shapes import (
    check_probabilities,
    generate_data,
    generate_weights,
    make_repeating_run,
)


def predict_proba(shape):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cpu_count()
    model = _build_onnx_model(generate_weights(shape)).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    X = generate_data(shape)[0][: shape.batch]
    check_probabilities(shape, X, session.run(None, {"a0": X})[0])
    return make_repeating_run(lambda: session.run(None, {"a0": X}))


def _build_onnx_model(layers):
    nodes, constants = [], []
    for i, (W, b) in enumerate(layers):
        activation = "Relu" if i < len(layers) - 1 else "Softmax"
        constants += [numpy_helper.from_array(W, f"W{i}"), numpy_helper.from_array(b, f"b{i}")]
        nodes.append(helper.make_node("Gemm", [f"a{i}", f"W{i}", f"b{i}"], [f"z{i}"]))
        nodes.append(helper.make_node(activation, [f"z{i}"], [f"a{i + 1}"]))
    inputs, outputs = (
        [helper.make_tensor_value_info(f"a{i}", TensorProto.FLOAT, ["rows", width])]
        for i, width in ((0, len(layers[0][0])), (len(layers), len(layers[-1][1])))
    )
    graph = helper.make_graph(nodes, "mlp", inputs, outputs, constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])
