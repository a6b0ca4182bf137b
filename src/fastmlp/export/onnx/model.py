"""The complete graph: input encoding, the ensemble mean and output decoding."""

import numpy as np

from fastmlp.export.onnx.graph import Graph
from fastmlp.export.onnx.network import add_forward_pass
from fastmlp.export.onnx.table import add_table_encoding
from fastmlp.export.precision import get_io_dtype
from fastmlp.export.symbols import Symbol
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import maximum
from fastmlp.predictor import Classes, Numbers, Predictor
from fastmlp.tables.encoding import TableEncoding


def serialize_model(source: Predictor | Model) -> bytes:
    """Return the bytes of the ONNX model for `source`."""
    graph = Graph()
    if isinstance(source, Model):
        inputs = graph.add_input("X", source.parameters.dtype, [source.architecture.inputs])
        graph.add_output(
            "output", add_forward_pass(graph, source, inputs), [source.architecture.output.units]
        )
    else:
        _add_predictor(graph, source)
    return graph.build_model().SerializeToString()


def _add_predictor(graph: Graph, predictor: Predictor) -> None:
    encoding, architecture = predictor.encoding, predictor.models[0].architecture
    if isinstance(encoding, TableEncoding):
        inputs = add_table_encoding(graph, encoding)
    else:
        inputs = graph.add_input("X", get_io_dtype(predictor), [architecture.inputs])
        if encoding is not None:
            inputs = (inputs - encoding.mean) / encoding.scale
    outputs, *other_outputs = (add_forward_pass(graph, model, inputs) for model in predictor.models)
    if other_outputs:
        outputs = sum(other_outputs, outputs) / len(predictor.models)
    if isinstance(predictor.target, Classes):
        _add_classification_outputs(graph, predictor.target, outputs, architecture.output.units)
    else:
        _add_regression_outputs(graph, predictor.target, outputs, architecture.output.units)


def _add_classification_outputs(
    graph: Graph, target: Classes, outputs: Symbol, output_count: int
) -> None:
    if target.multilabel:
        graph.add_output("label", graph.cast(outputs > 0.5, np.int64), [output_count])
    else:
        if output_count == 1:
            outputs, output_count = graph.add_node("Concat", 1 - outputs, outputs, axis=1), 2
        labels = target.labels.take(range(output_count), mode="clip")  # There may be one label.
        if labels.dtype.kind not in "biuf":
            labels = labels.astype(str).astype(object)
        class_indices = graph.add_node("ArgMax", outputs, dtype=np.int64, axis=1, keepdims=0)
        graph.add_output("label", graph.add_node("Gather", labels, class_indices))
    graph.add_output("probabilities", outputs, [output_count])


def _add_regression_outputs(
    graph: Graph, target: Numbers, outputs: Symbol, output_count: int
) -> None:
    if target.scaling is not None:
        outputs = outputs * target.scaling.scale + target.scaling.mean
    if target.floor is not None:
        outputs = maximum(outputs, target.floor)
    if output_count == 1:
        graph.add_output("prediction", graph.add_node("Squeeze", outputs, np.array([1], np.int64)))
    else:
        graph.add_output("prediction", outputs, [output_count])
