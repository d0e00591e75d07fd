import paddle
import paddle.nn.functional as F

from tests.ops.harness import case
from tests.ops.images import image, layout


def _weights(c, size, count=2):
    return [c.weight(c.array([size], low=0.5)) for _ in range(count)]


@case("batch_norm pd_op.batch_norm_")
def test_batch_norm(c):
    results = [F.batch_norm(c.input([-1, 3]), *_weights(c, 3, 4), data_format="NC")]
    for count in (1, 2, 3):
        last = c.flag()
        x = image(c, 3, c.sizes(count), last, c.flag())
        results.append(
            F.batch_norm(x, *_weights(c, 3, 4), epsilon=c.float(1e-4, 1e-3), data_format=layout(count, last))
        )
    return [*results, F.batch_norm(image(c, 3, [2, 3]), *_weights(c, 3, 2))]


@case("pd_op.batch_norm_")
def test_batch_norm_with_the_statistics_of_the_batch(c):
    return F.batch_norm(image(c, 3, [4, 5]), *_weights(c, 3, 4), use_global_stats=False)


@case("layer_norm pd_op.layer_norm")
def test_layer_norm(c):
    x = c.input([-1, -1, 3, 4])
    return [
        F.layer_norm(x, [4], *_weights(c, 4), epsilon=c.float(1e-4, 1e-3)),
        F.layer_norm(x, [3, 4], *_weights(c, 12)),
        F.layer_norm(x, [3, 4]),
        F.layer_norm(x, [4], bias=_weights(c, 4)[0]),
    ]


@case("group_norm instance_norm pd_op.group_norm pd_op.instance_norm")
def test_group_and_instance_norm(c):
    results = [F.instance_norm(image(c, 3, [4, 5])), F.group_norm(image(c, 6, [4, 5]), 3)]
    for count in (1, 2, 3):
        last, (scale, bias) = c.flag(), _weights(c, 6)
        x = image(c, 6, c.sizes(count, 3), last, c.flag())
        results.append(F.group_norm(x, c.pick(1, 2, 6), 0.01, scale, bias, layout(count, last)))
        results.append(F.instance_norm(image(c, 6, c.sizes(count, 3), False, c.flag()), weight=scale, bias=bias))
    return results


@case("lrn affine_channel spectral_norm")
def test_legacy_norms(c):
    x, (scale, bias) = image(c, 6, [3, 6]), _weights(c, 6)
    return [
        c.op("lrn", {"X": x}, "Out MidOut")[0],
        c.op("lrn", {"X": x}, "Out MidOut", n=3, k=1.5, alpha=0.3, beta=0.6, data_format="NHWC")[0],
        c.op("affine_channel", {"X": x, "Scale": scale, "Bias": bias}),
        c.op("affine_channel", {"X": x, "Scale": scale, "Bias": bias}, data_layout="NHWC"),
        x
        * c.op(
            "spectral_norm",
            {"Weight": c.weight(c.array([6, 3, 6])), "U": _weights(c, 3)[0], "V": _weights(c, 36)[0]},
            dim=1,
            power_iters=2,
        ),
    ]


@case("pd_op.affine_channel pd_op.spectral_norm")
def test_their_twins(c):
    x = image(c, 6, [3, 6])
    weight = paddle.nn.SpectralNorm([6, 3, 6], dim=1, power_iters=2)(c.weight(c.array([6, 3, 6])))
    return [
        paddle._C_ops.affine_channel(x, *_weights(c, 6), "NCHW"),
        F.local_response_norm(x, 4),
        x * weight,
    ]


@case("dropout pd_op.dropout")
def test_dropout(c):
    x = c.input([-1, 5])
    return [F.dropout(x, 0.3, training=False, mode=mode) for mode in ("upscale_in_train", "downscale_in_infer")]
