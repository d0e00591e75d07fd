import numpy as np
import paddle

from tests.ops.harness import both, case

_BY_LARGEST = ["fake_quantize_abs_max", "fake_quantize_dequantize_abs_max"]
_BY_CHANNEL = ["fake_channel_wise_quantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max"]
_BY_AVERAGE = ["fake_quantize_moving_average_abs_max", "fake_quantize_dequantize_moving_average_abs_max"]
_DEQUANTISING = ["fake_dequantize_max_abs", "dequantize_abs_max", "fake_channel_wise_dequantize_max_abs"]


def _scale(c, *values):
    return c.weight(np.array(values, "float32"))


@case(both(" ".join([*_BY_LARGEST, _BY_CHANNEL[1]])))
def test_scale_from_the_values(c):
    x, results = c.input([-1, 3, 4]), []
    for name in [*_BY_LARGEST, _BY_CHANNEL[1]]:
        for rounding in (0, 1):
            attrs = {"bit_length": c.pick(4, 8), "round_type": rounding}
            attrs |= {"quant_axis": rounding} if name in _BY_CHANNEL else {}
            made = (
                getattr(paddle._C_ops, name)(x, *attrs.values())
                if c.pir
                else c.op(name, {"X": x}, "Out OutScale", **attrs)
            )
            results.append(made)
    return results


@case(" ".join([*_BY_AVERAGE, "fake_quantize_range_abs_max", "moving_average_abs_max_scale"]))
def test_stored_scale(c):
    halves = np.tile(np.arange(-130, 130, 0.5, "float32"), (2, 1))
    results = [c.op("moving_average_abs_max_scale", {"X": c.input([2, 3])}, "Out OutScale", is_test=True)[0]]
    for x, scale in [(c.feed(halves), 127), (c.input([2, 50]), 1.3)]:
        for name in [*_BY_AVERAGE, "fake_quantize_range_abs_max"]:
            inputs = {"X": x, "InScale": _scale(c, scale)}
            results += [c.op(name, inputs, "Out OutScale", is_test=True, **more)[0] for more in ({}, {"round_type": 0})]
    return results


@case(" ".join(f"pd_op.{name}" for name in [*_BY_AVERAGE, "fake_quantize_range_abs_max"]))
def test_stored_scale_twins(c):
    x = c.input([-1, 50])
    return [
        *(getattr(paddle._C_ops, name)(x, _scale(c, 1.3), None, None, 0.9, 8, True, 1)[0] for name in _BY_AVERAGE),
        paddle._C_ops.fake_quantize_range_abs_max(x, _scale(c, 1.3), None, 100, 8, True, 1)[0],
    ]


@case(both(" ".join(_DEQUANTISING)))
def test_dequantise(c):
    x, small, one, three = c.input([3, 3, 3]), c.input([3, 4], "int8", -100, 100), _scale(c, 1.3), _scale(c, 1, 2, 3)
    by_channel = [
        ([three], [8], 0, 1),
        ([three], [4], 1, 1),
        ([three, one], [8, 4], 0, 1),
        ([three, one], [8, 8], 1, 2),
    ]
    if c.pir:
        return [
            paddle._C_ops.fake_dequantize_max_abs(x, one, 127.0),
            paddle._C_ops.dequantize_abs_max(small, one, 127.0),
            [paddle._C_ops.fake_channel_wise_dequantize_max_abs(x, *rest) for rest in by_channel],
        ]
    return [
        c.op("fake_dequantize_max_abs", {"X": x, "Scale": one}, max_range=127.0),
        c.op("dequantize_abs_max", {"X": small, "Scale": one}, max_range=127.0),
        [
            c.op(_DEQUANTISING[2], {"X": x, "Scales": scales}, quant_bits=bits, quant_axis=axis, x_num_col_dims=dims)
            for scales, bits, axis, dims in by_channel
        ],
    ]


@case("quantize_linear dequantize_linear pd_op.quantize_linear")
def test_linear(c):
    x, results = c.input([2, 3, 20]), []
    for axis, scale, observes in [(-1, [1.3], False), (0, [1, 2], False), (1, [0.5, 1, 3], False), (-1, [1], True)]:
        y, scale = x, _scale(c, *scale)
        attrs = {"quant_axis": axis, "bit_length": 8, "qmin": -128, "qmax": 127, "round_type": c.int(0, 1)}
        attrs |= {"is_test": True, "only_observer": observes}
        for name in ["quantize_linear"] if c.pir else ["quantize_linear", "dequantize_linear"]:
            if c.pir:
                y = getattr(paddle._C_ops, name)(y, scale, *(_scale(c, 0) for _ in range(3)), *attrs.values())[0]
            else:
                y = c.op(name, {"X": y, "Scale": scale, "ZeroPoint": _scale(c, 0)}, "Y", **attrs)
            results.append(y)
    return results
