"""Follows the batch size through arithmetic on shapes, element by element."""

import numpy as np

from batchinfer.compiler import folding
from batchinfer.compiler.dims import Dim
from batchinfer.compiler.rows.rules import ELEMENTWISE
from batchinfer.compiler.rows.site import Site
from batchinfer.compiler.rows.states import Along, Common, Mixes, Sizes, require
from batchinfer.compiler.rows.units import TANGLED
from batchinfer.program import Array


def measure(site: Site) -> Common | Sizes:
    """The rule for Shape."""
    sizes, state = list(site.shape()), site.states[0]
    require(isinstance(state, Along | Common | Sizes))
    if isinstance(state, Along):
        sizes[state.axis] = state.size
    return _state(site, np.array(sizes[site.attr("start", 0) : site.attr("end")], object))


def compute(site: Site) -> Common | Sizes:
    """For a node none of whose inputs holds rows."""
    op_type = site.node.op_type
    inputs = [site.content(index) for index in range(len(site.states)) if site.has(index)]
    require(len(inputs) == len(site.states) and len(site.node.outputs) == 1)
    if op_type in ELEMENTWISE:
        sizes = np.frompyfunc(lambda *items: _element(site, items), len(inputs), 1)(*inputs)
        return _state(site, np.asarray(sizes, object))
    attrs = {name: attr.value for name, attr in site.node.attributes.items()}
    moved = folding.evaluate_sizes(op_type, inputs, attrs)
    if moved is None:
        raise Mixes
    return _state(site, moved)


def _element(site: Site, items: tuple[Dim, ...]) -> Dim:
    op_type, first = site.node.op_type, items[0]
    varying = [item for item in items if site.units.varies(item)]
    others = [item for item in items if not site.units.varies(item)]
    dtype = site.node.outputs[0].dtype
    whole = dtype is not None and dtype.is_integer() and dtype.bitwidth >= 32
    if op_type == "Where" and isinstance(first, int):
        return items[1] if first else items[2]
    if op_type in ("Equal", "Less") and isinstance(items[1], int) and TANGLED not in str(first):
        if isinstance(first, int):
            return int(first == items[1] if op_type == "Equal" else first < items[1])
        if varying and str(first)[0] != "-" and items[1] < (op_type == "Less"):
            return 0  # Ops look for the -1 that stands for "the rest".
    if whole and op_type in ("Cast", "Identity") and (varying or isinstance(first, int)):
        return first
    if whole and others == [0] and (op_type == "Add" or (op_type == "Sub" and items[1] == 0)):
        return varying[0]
    if whole and op_type in ("Mul", "Div"):
        exact = folding.evaluate_sizes(op_type, [np.array(item, object) for item in items], {})
        if exact is not None and exact.item() is not None:
            size: Dim = exact.item()
            return TANGLED if any(TANGLED in str(item) for item in items) else size
    return TANGLED if varying else site.units.unknown()


def _state(site: Site, sizes: Array) -> Common | Sizes:
    return Sizes(sizes) if any(site.units.varies(size) for size in sizes.flat) else Common(sizes)
