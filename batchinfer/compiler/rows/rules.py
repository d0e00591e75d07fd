"""Where each ONNX op puts the rows of its inputs. An op that is not listed mixes them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from batchinfer.compiler import dims
from batchinfer.compiler.dims import BATCH, Dim
from batchinfer.compiler.rows.site import Labels, Site
from batchinfer.compiler.rows.states import Along, Common, Mixed, Mixes, Positions, Sizes, State, require

Rule: TypeAlias = Callable[[Site], State | list[State]]

RULES: dict[str, Rule] = {}
_ELEMENTWISE = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu "
    "Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN "
    "LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor Elementwise"
)
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
_WHOLE_AXIS = 2**31 - 1


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def _from_the_end(rank: int) -> list[int]:
    return list(range(-rank, 0))


@_rule(_ELEMENTWISE)
def _elementwise(site: Site) -> State:
    inputs = {index: _from_the_end(site.rank(index)) for index in range(len(site.states)) if site.has(index)}
    return site.follow(inputs, _from_the_end(len(site.result_shape)), broadcast=True)


@_rule("CheckIndex")
def _check_index(site: Site) -> State:
    require(site.shape(1) == (1,) or site.rows().axis < site.rank() - 1)
    return site.within([])


@_rule(
    "AveragePool BatchNormalization Col2Im Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool "
    "GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool MaxPool SpaceToDepth"
)
def _image(site: Site) -> list[State]:
    # MaxPool's indices count from the start of the batch.
    return [site.within(range(1, site.rank())), *[Mixed("max pooling")] * (len(site.node.outputs) - 1)]


@_rule("GridSample")
def _grid_sample(site: Site) -> State:
    labels = site.across(range(1, site.rank()))
    return site.follow({0: labels, 1: labels}, labels)


@_rule("Softmax LogSoftmax Hardmax LpNormalization TopK")
def _along_last(site: Site) -> State:
    return site.within([site.attr("axis", -1)])


@_rule("Split")
def _split(site: Site) -> State:
    return site.within([site.attr("axis", 0)])


@_rule("LayerNormalization")
def _layer_norm(site: Site) -> State:
    return site.within(range(site.attr("axis", -1) % site.rank(), site.rank()))


@_rule("CumSum")
def _cumsum(site: Site) -> State:
    return site.within(site.axes(1, site.rank()))


@_rule("Trilu Det")
def _matrices(site: Site) -> State:
    return site.within([-2, -1])


@_rule(
    "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _reduce(site: Site) -> State:
    axes = site.axes(1, site.rank()) if site.has(1) else []
    if site.node.op_type.startswith("Arg"):
        axes = [site.attr("axis", 0)]
    require(axes or site.attr("noop_with_empty_axes"))
    labels = site.across(axes)
    return site.follow({0: labels}, [axis for axis in labels if axis is not None or site.attr("keepdims", 1)])


@_rule("MatMul")
def _matmul(site: Site) -> State:
    left, right = site.rank(0), site.rank(1)
    m, n = ["m"] * (left > 1), ["n"] * (right > 1)
    inputs: dict[int, Labels] = {0: [*_from_the_end(left - 2), *m, None], 1: [*_from_the_end(right - 2), None, *n]}
    return site.follow(inputs, [*_from_the_end(max(left, right) - 2), *m, *n], broadcast=True)


@_rule("Gemm")
def _gemm(site: Site) -> State:
    inputs = {0: "km" if site.attr("transA") else "mk", 1: "nk" if site.attr("transB") else "kn"}
    if site.has(2):
        inputs[2] = "mn"[2 - site.rank(2) :]
    return site.follow(inputs, ["m", "n"], broadcast=True)


@_rule("Einsum")
def _einsum(site: Site) -> State:
    def labels(term: str, rank: int) -> Labels:
        before, _, after = term.partition("...")
        return [*before, *_from_the_end(rank - len(before + after)), *after]

    operands, arrow, result = site.attr("equation").replace(" ", "").partition("->")
    require(arrow)
    inputs = {index: labels(term, site.rank(index)) for index, term in enumerate(operands.split(","))}
    return site.follow(inputs, labels(result, len(site.result_shape)), broadcast=True)


@_rule("GRU LSTM RNN")
def _recurrent(site: Site) -> list[State]:
    require(not site.attr("layout"))
    middle = [None, "rows", None]
    last = site.follow({0: middle, 4: ["rows"], 5: middle, 6: middle}, middle)
    results: list[State] = [replace(last, axis=2), last, last]
    return results[: len(site.node.outputs)]


@_rule("Transpose")
def _transpose(site: Site) -> State:
    return site.follow({0: range(site.rank())}, list(site.attr("perm", range(site.rank())[::-1])))


@_rule("Squeeze")
def _squeeze(site: Site) -> State:
    require(site.has(1))
    labels = site.across(site.axes(1, site.rank()))
    return site.follow({0: labels}, [axis for axis in labels if axis is not None])


@_rule("Unsqueeze")
def _unsqueeze(site: Site) -> State:
    rank = len(site.result_shape)
    added = site.axes(1, rank)
    return site.follow({0: [axis for axis in range(rank) if axis not in added]}, range(rank))


@_rule("Flatten")
def _flatten(site: Site) -> State:
    rows, shape, axis = site.rows(), site.shape(), site.attr("axis", 1)
    axis += site.rank() * (axis < 0)
    start, end = (0, axis) if rows.axis < axis else (axis, site.rank())
    outer = dims.product([*shape[start : rows.axis], rows.outer])
    return Along(int(rows.axis >= axis), rows.unit, outer, dims.product([rows.inner, *shape[rows.axis + 1 : end]]))


@_rule("Reshape")
def _reshape(site: Site) -> State:
    """The rows stay where they are in memory, so what lies in front of them must multiply to the same number."""
    rows, shape = site.rows(), list(site.shape())
    shape[rows.axis] = rows.size
    copies = not site.attr("allowzero")
    wanted = [shape[axis] if size == 0 and copies else size for axis, size in enumerate(site.listed(1))]
    holders = [axis for axis, size in enumerate(wanted) if site.units.varies(size)]
    holders = holders or [axis for axis, size in enumerate(wanted) if size == -1]
    require(len(holders) == 1)
    axis = holders[0]
    before = dims.product([*shape[: rows.axis], rows.outer])
    after = dims.product([rows.inner, *shape[rows.axis + 1 :]])
    if wanted[axis] == -1:
        rest = dims.product(site.result_shape[axis + 1 :])
        outer = dims.quotient(before, dims.product(wanted[:axis]))
        inner = site.units.ratio(after, rest) if outer == 1 else dims.quotient(after, rest)
    else:
        held = site.units.along(axis, wanted[axis])
        site.units.pair(Along(0, rows.unit), Along(0, held.unit))
        if -1 in wanted[:axis]:
            inner = dims.quotient(after, dims.product(wanted[axis + 1 :]))
            outer = None if inner is None else dims.quotient(held.inner, inner)
        else:
            outer = dims.quotient(before, dims.product(wanted[:axis]))
            inner = None if outer is None else dims.quotient(held.inner, outer)
    if outer is None or inner is None:
        raise Mixes
    return Along(axis, rows.unit, outer, inner)


def _grown(site: Site, sizes: list[Dim]) -> Along:
    """A common tensor that is repeated to the size of the batch."""
    holders = [axis for axis, size in enumerate(sizes) if site.units.varies(size)]
    require(len(holders) == 1)
    return site.units.along(holders[0], sizes[holders[0]])


@_rule("ConstantOfShape")
def _constant_of_shape(site: Site) -> State:
    return _grown(site, site.listed(0))


@_rule("Expand")
def _expand(site: Site) -> State:
    rank, wanted = len(site.result_shape), site.listed(1)
    wanted = [1] * (rank - len(wanted)) + wanted
    added = rank - site.rank()
    if isinstance(site.states[0], Common):
        grown = _grown(site, wanted)
        require(grown.axis < added or site.shape()[grown.axis - added] == 1)
        return grown
    rows = replace(site.rows(), axis=site.rows().axis + added)
    require(not any(site.units.varies(size) for axis, size in enumerate(wanted) if axis != rows.axis))
    _require_size(site, rows, wanted[rows.axis] if wanted[rows.axis] != 1 else rows.size)
    return rows


def _require_size(site: Site, rows: Along, size: Dim) -> None:
    held = site.units.along(0, size)
    require(held.inner == dims.product([rows.outer, rows.inner]))
    site.units.pair(Along(0, rows.unit), Along(0, held.unit))


@_rule("Tile")
def _tile(site: Site) -> State:
    repeats = site.listed(1)
    if isinstance(site.states[0], Common):
        return _grown(site, [dims.product(pair) for pair in zip(site.shape(), repeats, strict=True)])
    rows = site.rows()
    require(isinstance(site.states[1], Common))
    return replace(rows, outer=dims.product([repeats[rows.axis], rows.outer]))


@_rule("Concat")
def _concat(site: Site) -> State:
    labels = site.across([site.attr("axis")])
    return site.follow(dict.fromkeys(range(len(site.states)), labels), labels)


@_rule("Slice")
def _slice(site: Site) -> State:
    rows, starts, ends = site.rows(), site.listed(1), site.listed(2)
    axes = site.axes(3, site.rank()) if site.has(3) else range(len(starts))
    steps = site.listed(4) if site.has(4) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if axis == rows.axis:
            require(start == 0 and step == 1 and (end == rows.size or (isinstance(end, int) and end >= _WHOLE_AXIS)))
        else:
            require(not any(site.units.varies(size) for size in (start, end, step)))
    return rows


@_rule("Pad")
def _pad(site: Site) -> State:
    axes = site.axes(3, site.rank()) if site.has(3) else range(site.rank())
    pads = site.listed(1)
    return site.within(axis for index, axis in enumerate(axes) if pads[index :: len(axes)] != [0, 0])


@_rule("Resize")
def _resize(site: Site) -> State:
    rows, rank = site.rows(), site.rank()
    axes = [axis % rank for axis in site.attr("axes", range(rank))]
    require(not site.has(1))
    for axis, item in zip(axes, site.listed(3 if site.has(3) else 2), strict=True):
        if axis != rows.axis:
            require(not site.units.varies(item))
        elif site.has(3):
            _require_size(site, rows, item)
        else:
            require(item == 1)
    return rows


@_rule("Gather")
def _gather(site: Site) -> State:
    axis = site.attr("axis", 0) % site.rank()
    data, indices = site.across([axis]), _from_the_end(site.rank(1))
    return site.follow({0: data, 1: indices}, [*data[:axis], *indices, *data[axis + 1 :]])


@_rule("GatherElements")
def _gather_elements(site: Site) -> State:
    every = range(site.rank())
    return site.follow({0: site.across([site.attr("axis", 0)]), 1: every}, every)


@_rule("ScatterElements")
def _scatter_elements(site: Site) -> State:
    labels = site.across([site.attr("axis", 0)])
    return site.follow({0: labels, 1: labels, 2: labels}, labels)


@_rule("GatherND")
def _gather_nd(site: Site) -> State:
    shared, depth = site.attr("batch_dims", 0), site.shape(1)[-1]
    require(isinstance(depth, int))
    data = site.across(range(shared, shared + int(depth)))
    indices = [*range(shared), *_from_the_end(site.rank(1) - shared - 1)]
    return site.follow({0: data, 1: [*indices, None]}, [*indices, *data[shared + int(depth) :]])


@_rule("OneHot")
def _one_hot(site: Site) -> State:
    rank = site.rank() + 1
    added = site.attr("axis", -1) % rank
    return site.follow({0: [axis for axis in range(rank) if axis != added]}, range(rank))


@_rule("ConcatFromSequence")
def _concat_from_sequence(site: Site) -> State:
    rank = len(site.result_shape)
    joined = site.attr("axis") % rank
    if site.attr("new_axis"):
        return site.follow({0: [axis for axis in range(rank) if axis != joined]}, range(rank))
    return site.within([joined])


@_rule("Range")
def _range(site: Site) -> State:
    require(isinstance(site.states[1], Sizes) and [site.listed(index) for index in range(3)] == [[0], [BATCH], [1]])
    return Positions(0)
