"""Scalars, SIMD vectors and pointers whose operators emit LLVM instructions.

A formula called on a `Value` computes nothing: it appends its instructions to the intrinsic that is
being compiled (see `intrinsics`).
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

from fastmlp.engines.compiled.codegen import vector_math
from fastmlp.engines.compiled.codegen.host import VECTOR_BYTES
from fastmlp.engines.compiled.codegen.jit import get_pointer, inline_function

BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")
INT1, INT8, INT32, INT64 = map(ir.IntType, (1, 8, 32, 64))

type IRValue = Any
"""A number or pointer in a kernel, which an intrinsic receives as a `Value` or a `Pointer`."""


def get_element_type(ir_type: ir.Type) -> ir.Type:
    return ir_type.element if isinstance(ir_type, ir.VectorType) else ir_type


def get_bit_width(ir_type: ir.Type) -> int:
    """Return the bits of a scalar type, or of one lane of a vector type."""
    element_type = get_element_type(ir_type)
    return {"float": 32, "double": 64}.get(str(element_type)) or element_type.width


def is_float(ir_type: ir.Type) -> bool:
    return not isinstance(get_element_type(ir_type), ir.IntType)


def get_type_suffix(ir_type: ir.Type) -> str:
    """Return the type's suffix in the name of an LLVM intrinsic, such as v16f32."""
    prefix = f"v{ir_type.count}" if isinstance(ir_type, ir.VectorType) else ""
    return prefix + get_element_type(ir_type).intrinsic_name


def emit_call(name: str, return_type: ir.Type, *operands: ir.Value) -> Value:
    """Emit a call to an LLVM intrinsic or an external function."""
    builder = BUILDER.get()
    signature = ir.FunctionType(return_type, [operand.type for operand in operands])
    return Value(builder.call(get_or_insert_function(builder.module, signature, name), operands))


def convert_operand(x: IRValue, ir_type: ir.Type) -> ir.Value:
    """Convert a number or a `Value` to `ir_type`. A scalar is broadcast to a vector type."""
    builder = BUILDER.get()
    if isinstance(x, Value) and x.llvm.type == ir_type:
        return x.llvm
    if isinstance(ir_type, ir.VectorType):
        scalar = convert_operand(x, ir_type.element)
        if isinstance(scalar, ir.Constant):
            return ir_type([scalar] * ir_type.count)
        vector = Value(builder.insert_element(ir_type(ir.Undefined), scalar, INT32(0)))
        return vector.shuffle_lanes(vector, [0] * ir_type.count).llvm
    if not isinstance(x, Value):
        return ir_type(float(x) if is_float(ir_type) else int(x))
    is_narrowing = get_bit_width(ir_type) < x.bit_width
    if is_float(x.llvm.type):
        return (builder.fptrunc if is_narrowing else builder.fpext)(x.llvm, ir_type)
    if is_float(ir_type):
        return builder.sitofp(x.llvm, ir_type)
    return (builder.trunc if is_narrowing else builder.sext)(x.llvm, ir_type)


def promote_operands(*operands: IRValue) -> list[ir.Value]:
    """Convert `operands` to a common type: vector before scalar, then float before integer."""
    ir_types = [x.llvm.type for x in operands if isinstance(x, Value)]
    common_type = max(ir_types, key=lambda t: (isinstance(t, ir.VectorType), is_float(t)))
    return [convert_operand(x, common_type) for x in operands]


type Operator = Callable[[Value, IRValue], Value]


def _define_arithmetic(integer_opcode: str, float_opcode: str = "") -> tuple[Operator, Operator]:
    """Return a binary operator and its reflection."""

    def emit_operation(left: IRValue, right: IRValue) -> Value:
        a, b = promote_operands(left, right)
        if is_float(a.type):  # "contract" allows FMA and no other fast-math transformation.
            return Value(getattr(BUILDER.get(), float_opcode)(a, b, flags=["contract"]))
        return Value(getattr(BUILDER.get(), integer_opcode)(a, b))

    return emit_operation, lambda right, left: emit_operation(left, right)


def _define_comparison(symbol: str) -> Operator:
    def emit_comparison(left: Value, right: IRValue) -> Value:
        a, b = promote_operands(left, right)
        compare = BUILDER.get().fcmp_ordered if is_float(a.type) else BUILDER.get().icmp_signed
        return Value(compare(symbol, a, b))

    return emit_comparison


class Value:
    """A scalar or a SIMD vector in the intrinsic that is being compiled."""

    def __init__(self, llvm: ir.Value) -> None:
        self.llvm = llvm

    __add__, __radd__ = _define_arithmetic("add", "fadd")
    __sub__, __rsub__ = _define_arithmetic("sub", "fsub")
    __mul__, __rmul__ = _define_arithmetic("mul", "fmul")
    __truediv__, __rtruediv__ = _define_arithmetic("", "fdiv")
    __floordiv__, __rfloordiv__ = _define_arithmetic("udiv")
    __lshift__, __rlshift__ = _define_arithmetic("shl")
    __rshift__, __rrshift__ = _define_arithmetic("lshr")
    __xor__, __rxor__ = _define_arithmetic("xor")
    __and__, __rand__ = _define_arithmetic("and_")
    __lt__, __le__, __gt__, __ge__, equals = map(_define_comparison, ("<", "<=", ">", ">=", "=="))

    def __neg__(self) -> Value:
        return Value(BUILDER.get().fneg(self.llvm)) if is_float(self.llvm.type) else 0 - self

    def __abs__(self) -> Value:
        return self.call_intrinsic("fabs")

    def __bool__(self) -> bool:
        raise TypeError("A Value has no truth value at compile time: use `if_then` or `where`.")

    def __array_namespace__(self) -> ModuleType:
        return vector_math

    @property
    def bit_width(self) -> int:
        return get_bit_width(self.llvm.type)

    def call_intrinsic(self, name: str, *other_operands: IRValue) -> Value:
        """Apply the element-wise LLVM intrinsic `name`."""
        operands = promote_operands(self, *other_operands)
        ir_type = operands[0].type
        return emit_call(f"llvm.{name}.{get_type_suffix(ir_type)}", ir_type, *operands)

    def multiply_add(self, factor: Value, addend: Value) -> Value:
        return self.call_intrinsic("fmuladd", factor, addend)

    def select(self, if_true: IRValue, if_false: IRValue) -> Value:
        return Value(BUILDER.get().select(self.llvm, *promote_operands(if_true, if_false)))

    def broadcast(self, scalar: IRValue) -> Value:
        """Return `scalar` converted to this value's type."""
        return Value(convert_operand(scalar, self.llvm.type))

    def bitcast(self, ir_type: ir.Type) -> Value:
        return Value(BUILDER.get().bitcast(self.llvm, ir_type))

    def view_as_integers(self) -> Value:
        return self.bitcast(ir.VectorType(ir.IntType(self.bit_width), self.llvm.type.count))

    def view_like(self, other: Value) -> Value:
        return self.bitcast(other.llvm.type)

    def truncate_to_integer(self) -> Value:
        return Value(BUILDER.get().fptosi(self.llvm, INT64))

    def shuffle_lanes(self, other: Value, lane_indices: Sequence[int]) -> Value:
        """Return the lanes at `lane_indices` of this vector concatenated with `other`."""
        mask = ir.VectorType(INT32, len(lane_indices))(list(lane_indices))
        return Value(BUILDER.get().shuffle_vector(self.llvm, other.llvm, mask))

    def sum_lanes(self) -> Value:
        """Return the sum of the lanes, added in a fixed order."""
        builder, vector = BUILDER.get(), self
        while half := vector.llvm.type.count // 2:
            halves = (vector.shuffle_lanes(vector, range(i, i + half)).llvm for i in (0, half))
            vector = Value(builder.fadd(*halves))
        return Value(builder.extract_element(vector.llvm, INT32(0)))


class Pointer:
    """A typed pointer. `pointer[i]` is the vector of `lane_count` elements that starts at i."""

    def __init__(self, llvm: ir.Value, element_type: ir.Type, lane_count: int = 0) -> None:
        self.llvm, self.element_type = llvm, element_type
        self.itemsize = get_bit_width(element_type) // 8
        self.lane_count = lane_count or VECTOR_BYTES // self.itemsize
        self.vector_type = ir.VectorType(element_type, self.lane_count)

    @classmethod
    def from_address(cls, address: Value, element_type: ir.Type) -> Pointer:
        return cls(BUILDER.get().inttoptr(address.llvm, element_type.as_pointer()), element_type)

    def __add__(self, offset: IRValue) -> Pointer:
        llvm = BUILDER.get().gep(self.llvm, [convert_operand(offset, INT64)])
        return Pointer(llvm, self.element_type, self.lane_count)

    def __getitem__(self, index: IRValue) -> Value:
        return Value(BUILDER.get().load(self._get_vector_pointer(index), align=self.itemsize))

    def __setitem__(self, index: IRValue, value: IRValue) -> None:
        vector = self.broadcast(value).llvm
        BUILDER.get().store(vector, self._get_vector_pointer(index), align=self.itemsize)

    @property
    def lane_indices(self) -> Value:
        """The vector 0, 1, 2, ... of 32-bit integers."""
        return Value(ir.VectorType(INT32, self.lane_count)(list(range(self.lane_count))))

    def hide_origin(self) -> Pointer:
        """Return the same address, as a value that LLVM's optimizer cannot analyze."""
        signature = ir.FunctionType(self.llvm.type, [self.llvm.type])
        llvm = BUILDER.get().asm(signature, "", "=r,0", [self.llvm], side_effect=False)
        return Pointer(llvm, self.element_type, self.lane_count)

    def with_lane_count(self, lane_count: int) -> Pointer:
        return Pointer(self.llvm, self.element_type, lane_count)

    def view_as_scalars(self, element_type: ir.Type) -> Pointer:
        return Pointer(BUILDER.get().bitcast(self.llvm, element_type.as_pointer()), element_type, 1)

    def broadcast(self, scalar: IRValue) -> Value:
        """Return a vector of this pointer's type with `scalar` in every lane."""
        return Value(convert_operand(scalar, self.vector_type))

    def load_scalar(self, index: IRValue) -> Value:
        return Value(BUILDER.get().load((self + index).llvm))

    def load_masked(self, index: IRValue, count: IRValue) -> Value:
        """Load only the first `count` lanes of the vector at `index`. The rest are 0."""
        name = f"llvm.masked.load.{get_type_suffix(self.vector_type)}.p0"
        operands = self._get_vector_pointer(index), INT32(1), (self.lane_indices < count).llvm
        return emit_call(name, self.vector_type, *operands, self.vector_type(None))

    def store_masked(self, index: IRValue, count: IRValue, vector: Value) -> None:
        """Store only the first `count` lanes of `vector` at `index`."""
        name = f"llvm.masked.store.{get_type_suffix(self.vector_type)}.p0"
        operands = self._get_vector_pointer(index), INT32(1), (self.lane_indices < count).llvm
        emit_call(name, ir.VoidType(), vector.llvm, *operands)

    def prefetch(self, index: IRValue, for_write: bool = False) -> None:
        """Prefetch the cache line of the element at `index`, which need not be a valid address."""
        operands = (self + index).view_as_scalars(INT8).llvm, INT32(int(for_write))
        emit_call("llvm.prefetch.p0", ir.VoidType(), *operands, INT32(3), INT32(1))

    def _get_vector_pointer(self, index: IRValue) -> ir.Value:
        return BUILDER.get().bitcast((self + index).llvm, self.vector_type.as_pointer())


class Matrix(NamedTuple):
    """A row-major matrix whose rows are `stride` elements apart."""

    pointer: IRValue
    stride: IRValue

    def get_row(self, index: IRValue) -> Pointer:
        return self.pointer + index * self.stride

    def get_rows(self, start: IRValue, count: int) -> list[Pointer]:
        """Return `count` rows. Hiding their origin keeps LLVM's loop strength reduction off them.

        It would spill an induction variable for each, or chain their additions in an inner loop.
        """
        rows = [self.get_row(start).hide_origin()]
        while len(rows) < count:
            rows.append((rows[-1] + self.stride).hide_origin())
        return rows


@inline_function
def offset_matrix(matrix: Matrix, offset: int) -> Matrix:
    """Return the matrix that starts `offset` elements later, with the same stride."""
    return Matrix(get_pointer(matrix.pointer, offset), matrix.stride)
