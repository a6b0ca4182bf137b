"""An ONNX graph builder: each operation on its symbols appends a node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from fastmlp.export.symbols import Symbol, Writer
from fastmlp.model.primitives import Array

# The IR version, and the opset by domain. Only categories and text need the later ones.
BASE_VERSIONS = 8, {"": 15}
EXTENDED_VERSIONS = 9, {"": 20, "ai.onnx.ml": 4}
CONTRIB_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators, all of version 1.
MAX_BYTES = 2**31 - 2**26  # The Protocol Buffers limit, minus a margin for the nodes.

COMPARISONS = {"greater": "Greater", "greater_equal": "GreaterOrEqual", "equal": "Equal"}
OPERATORS = COMPARISONS | {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "remainder": "Mod",
    "negative": "Neg",
    "abs": "Abs",
    "floor": "Floor",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
    "maximum": "Max",
    "minimum": "Min",
    "where": "Where",
}


class Graph(Writer):
    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="fastmlp")
        self._names = {""}
        self._byte_count = 0

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[int] = ()) -> Symbol:
        """Declare an input with per-row `shape`. Call this first, while `name` is unused."""
        symbol = self._create_symbol(name, dtype)
        self._graph.input.append(_make_value_info(symbol, shape))
        return symbol

    def add_output(self, name: str, value: Symbol, shape: Sequence[int] = ()) -> None:
        symbol = self._create_symbol(name, value.dtype)
        self._graph.node.append(helper.make_node("Identity", [value.name], [symbol.name]))
        self._graph.output.append(_make_value_info(symbol, shape))

    def add_constant(self, values: Any, dtype: DTypeLike | None = None) -> Symbol:
        array = np.asarray(values, dtype)
        symbol = self._create_symbol(f"constant_{len(self._names)}", array.dtype)
        self._graph.initializer.append(self._convert_array(array, symbol.name))
        return symbol

    def add_node(
        self,
        operator: str,
        *inputs: Any,
        dtype: DTypeLike | None = None,
        extra_output_count: int = 0,
        **attributes: Any,
    ) -> Symbol:
        """Append a node and return its result, of `dtype` or else of the first input's dtype."""
        symbols = [
            operand if isinstance(operand, Symbol) else self.add_constant(operand)
            for operand in inputs
        ]
        result = self._create_symbol(f"{operator}_{len(self._names)}", dtype or symbols[0].dtype)
        names = [symbol.name for symbol in symbols]
        outputs = [result.name, *(f"{result.name}.{index}" for index in range(extra_output_count))]
        self._graph.node.append(helper.make_node(operator, names, outputs, **attributes))
        return result

    def cast(self, value: Symbol, dtype: DTypeLike) -> Symbol:
        if value.dtype == dtype:
            return value
        tensor_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.add_node("Cast", value, dtype=dtype, to=tensor_type)

    def unsqueeze(self, value: Symbol, axis: int) -> Symbol:
        return self.add_node("Unsqueeze", value, np.array([axis], np.int64))

    def slice_axis(self, value: Symbol, start: int, stop: int | None, axis: int) -> Symbol:
        bounds = start, np.iinfo(np.int64).max if stop is None else stop, axis
        return self.add_node("Slice", value, *(np.array([each], np.int64) for each in bounds))

    def map_values(self, values: Symbol, mapping: Mapping[Any, int], default: int) -> Symbol:
        """Return `mapping.get(value, default)` for each of `values`, in int64."""
        if not mapping:
            return self.add_constant(default, np.int64)
        return self.add_node(
            "LabelEncoder",
            values,
            dtype=np.int64,
            domain="ai.onnx.ml",
            keys_tensor=self._convert_array(np.array(list(mapping), values.dtype)),
            values_tensor=self._convert_array(np.array(list(mapping.values()), np.int64)),
            default_tensor=self._convert_array(np.array([default], np.int64)),
        )

    def write(self, operation: str, *operands: Any) -> Symbol:
        match operation:
            case "ones_like":
                return self.add_constant(1, operands[0].dtype)  # A scalar, which broadcasts.
            case "expm1":
                return self.exp(*operands) - 1
            case "log1p":
                return self.log(1 + operands[0])
        dtype = [operand.dtype for operand in operands if isinstance(operand, Symbol)][-1]
        inputs = [
            operand if isinstance(operand, Symbol) else self.add_constant(operand, dtype)
            for operand in operands
        ]
        result_dtype = bool if operation in COMPARISONS else dtype
        return self.add_node(OPERATORS[operation], *inputs, dtype=result_dtype)

    def build_model(self) -> onnx.ModelProto:
        domains = {node.domain for node in self._graph.node}
        ir_version, opsets = EXTENDED_VERSIONS if any(domains) else BASE_VERSIONS
        if CONTRIB_DOMAIN in domains:
            opsets = opsets | {CONTRIB_DOMAIN: 1}
        return helper.make_model(
            self._graph,
            ir_version=ir_version,
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
            producer_name="fastmlp",
        )

    def _convert_array(self, array: Array, name: str = "") -> onnx.TensorProto:
        self._byte_count += array.nbytes
        if self._byte_count > MAX_BYTES:
            raise ValueError("An ONNX file must be smaller than 2 GB. Use fewer units, or float32.")
        return numpy_helper.from_array(array, name)

    def _create_symbol(self, name: str, dtype: DTypeLike) -> Symbol:
        """Return a new symbol, appending underscores to `name` until it is unique."""
        while name in self._names:
            name += "_"
        self._names.add(name)
        return Symbol(self, name, np.dtype(dtype))


def _make_value_info(symbol: Symbol, shape: Sequence[int]) -> onnx.ValueInfoProto:
    tensor_type = helper.np_dtype_to_tensor_dtype(symbol.dtype)
    return helper.make_tensor_value_info(symbol.name, tensor_type, ["rows", *shape])
