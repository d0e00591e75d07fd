"""Loops and branches. Paddle 3 cannot export them as legacy programs; test_control.py runs the same cases in PIR."""

import numpy as np
import paddle
from paddle.static import nn

from tests.ops.recipes import recipe


def converted(function, *arguments):
    """Call a function on static variables, with its Python loops, branches and lists turned into ops."""
    from paddle.base.dygraph import base

    guard = getattr(base, "to_static_mode_guard", None) or base._to_static_mode_guard_
    with guard(is_to_static=True):
        return paddle.jit.dy2static.program_translator.convert_to_static(function)(*arguments)


def number(c, value):
    return c.feed(np.array([value]), [1])


@recipe("while increment", release="2.6")
def any_number_of_times(c):
    x, weight = c.input([-1, 3]), c.weight(c.array([3, 3]))

    def run(times):
        def step(i, y):
            return paddle.increment(i), paddle.tanh(y @ weight)

        return nn.while_loop(lambda i, _: i < times, step, [paddle.zeros([1], "int64"), x * 1.5])

    return [run(number(c, times)) for times in (0, 1, 4)]


@recipe("while", release="2.6")
def growing_shape(c):
    def forward(x, times):
        for _ in range(times):
            x = paddle.concat([x, x[:, -2:].sum(1, keepdim=True)], 1)
        return x

    return converted(forward, c.input([-1, -1]) * 2, number(c, 3))


@recipe("while conditional_block", release="2.6")
def nested_loops_with_break(c):
    def forward(x, times):
        total = paddle.zeros_like(x)
        for i in range(times):
            j = paddle.zeros([1], "int64")
            while j <= i:
                total = total + x.abs()
                j += 1
            last = total * 2
            if total.mean() > 4:
                break
        return total, last

    return [converted(forward, c.input([-1, 3]), number(c, times)) for times in (2, 9)]


@recipe("conditional_block select_input", release="2.6")
def branches_of_different_shapes(c):
    x = c.input([-1, 4])
    return [nn.cond(number(c, flag) > 0, lambda: (x[:, :1], x + 1), lambda: (x * 2, x)) for flag in (0, 1)]


@recipe("conditional_block", release="2.6")
def switch_case(c):
    x = c.input([-1, 2])
    arms = {0: lambda: x + 1, 2: lambda: x * 3}
    return [nn.switch_case(number(c, index), arms, default=lambda: -x) for index in (0, 1, 2)]


@recipe("conditional_block", release="2.6")
def branch_not_taken(c):
    """It would fail if it ran."""
    x, index = c.input([-1, 3]), number(c, 7)
    return nn.cond(index < 3, lambda: paddle.gather(x, index, axis=1), lambda: x[:, :1])


@recipe("conditional_block", release="2.6")
def set_in_one_branch(c):
    def forward(x, flag):
        if flag > 0:
            y = x * 2
        if flag > 0:
            x = x + y
        return x

    return [converted(forward, c.input([-1, 3]), number(c, flag)) for flag in (0, 1)]


@recipe("select_output conditional_block_infer", release="2.6")
def selected_output(c):
    x, mask = c.input([-1, 2]), c.feed(np.array([1], np.int32), [1])
    chosen = c.op("select_input", {"X": c.op("select_output", {"X": x, "Mask": mask}, "Out*3"), "Mask": mask})
    result = nn.cond(mask > 0, lambda: x + 1, lambda: x - 1)
    for op in paddle.static.default_main_program().global_block().ops:
        if op.type == "conditional_block":
            op.desc.set_type("conditional_block_infer")
    return [chosen, result]


@recipe("write_to_array read_from_array lod_array_length tensor_array_to_tensor", release="2.6")
def array_written_in_any_order(c):
    array = paddle.tensor.create_array("float32")
    for index in (2, 0, 1, 3, 1):
        paddle.tensor.array_write(c.input([-1, 2]), number(c, index), array)
    joined = [paddle.tensor.manipulation.tensor_array_to_tensor(array, 1, stack)[0] for stack in (False, True)]
    return [joined, paddle.tensor.array_read(array, number(c, 1)), paddle.tensor.array_length(array)]


@recipe("slice", release="2.6")
def python_list(c):
    def forward(x, times):
        found = []
        for i in range(times):
            x = paddle.tanh(x) + 1
            if i != 1:
                found.append(x)
        found[0] = x * 2
        return paddle.stack(found, 1), paddle.concat(found[1:3], 1), found[-1]

    return converted(forward, c.input([-1, 3]) * 2, number(c, 5))
