import numpy as np

from tests.ops.images import image
from tests.ops.recipes import recipe


def _pools(c):
    results = []
    for open_sizes in (False, True):
        x = image(c, 2, [6, 7], False, open_sizes)
        for more in ({"paddings": [1, 0]}, {"paddings": [0, 1, 1, 0]}, {"padding_algorithm": "SAME"}, {}):
            for exclusive in (False, True):
                attrs = dict(more, ksize=[3, 3], strides=[2, 3], exclusive=exclusive, ceil_mode=not more or c.flag())
                results.append(c.op("pool2d", {"X": x}, pooling_type="avg", **attrs))
    return results


@recipe("pool2d spp")
def pools(c):
    x = image(c, 2, [8, 7])
    return [_pools(c), [c.op("spp", {"X": x}, pyramid_height=3, pooling_type=kind) for kind in ("max", "avg")]]


@recipe("pool2d", release="2.6")
def pools_26(c):
    return _pools(c)


def _resized(c, kinds, suffix):
    results = []
    for kind, count in kinds:
        x = image(c, 2, c.sizes(count, 3, 5), False, c.flag())
        for corners, mode in [(True, 1), (False, 0), (False, 1)]:
            attrs = {"interp_method": kind, "align_corners": corners, "align_mode": mode}
            targets = [{"scale": [scale] * count if suffix else scale} for scale in (c.pick(0.4, 1.1, 1.7), 2.0)]
            for target in [targets[0], c.pick(targets[1], {"out_d": 2, "out_h": 1, "out_w": 7})]:
                results.append(c.op(f"{kind}_interp{suffix}", {"X": x}, **attrs, **target))
    return results


_KINDS = [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("trilinear", 3)]


@recipe("bilinear_interp nearest_interp bicubic_interp trilinear_interp")
def resizing(c):
    size = c.feed(np.array([7, 9], "int32"), [2])
    sized = c.op("bilinear_interp", {"X": image(c, 2, [4, 5]), "OutSize": size}, out_h=3, out_w=3)
    return [sized, _resized(c, _KINDS, "")]


@recipe("linear_interp linear_interp_v2 bilinear_interp_v2 nearest_interp_v2 bicubic_interp_v2", release="2.6")
def resizing_26(c):
    return [_resized(c, [("linear", 1)], ""), _resized(c, [("linear", 1), *_KINDS], "_v2")]


@recipe("pad2d pad_constant_like")
def padding(c):
    x, sides = image(c, 4, [4, 5]), c.feed(np.array([1, 0, 2, 3], "int32"), [4])
    return [
        [c.op("pad2d", {"X": x}, paddings=[1, 2, 0, 3], mode=mode, pad_value=0.5) for mode in ("constant", "reflect")],
        c.op("pad2d", {"X": x, "Paddings": sides}, paddings=[0] * 4, mode="edge", data_format="NHWC"),
        c.op("pad_constant_like", {"X": x, "Y": image(c, 3, [2, 5])}, pad_value=1.5),
    ]


@recipe("space_to_depth grid_sampler affine_grid unpool dropout")
def moving(c):
    x = image(c, 8, [4, 6])
    grid = c.op(
        "affine_grid", {"Theta": c.input([-1, 2, 3], low=-1, high=1)}, "Output", output_shape=[c.batch, 1, 4, 6]
    )
    window = {"ksize": [2, 2], "strides": [2, 2], "paddings": [0, 0]}
    largest, places = c.op("max_pool2d_with_index", {"X": x}, "Out Mask", **window)
    return [
        c.op("space_to_depth", {"X": x}, blocksize=2),
        c.op("grid_sampler", {"X": x, "Grid": grid}, "Output"),
        c.op("unpool", {"X": largest, "Indices": places}, unpooling_type="max", **window),
        c.op("dropout", {"X": x}, "Out Mask", is_test=True)[0],
    ]


@recipe("data_norm")
def data_norm(c):
    values = c.array([-1, 6])
    values[0, 3] = 0
    inputs = {name: c.weight(c.array([6], low=0.5)) for name in ("BatchSize", "BatchSum", "BatchSquareSum")}
    inputs["X"] = c.feed(values)
    shifted = dict(inputs, scale_w=c.weight(c.array([6])), bias=c.weight(c.array([6])))
    return [
        c.op("data_norm", inputs, "Y Means Scales")[0],
        c.op("data_norm", shifted, "Y Means Scales", enable_scale_and_shift=True)[0],
        c.op("data_norm", shifted, "Y Means Scales", enable_scale_and_shift=True, slot_dim=3)[0],
        c.op("data_norm", inputs, "Y Means Scales", slot_dim=3)[0],
    ]


@recipe("add_position_encoding")
def position_encoding(c):
    sequences = c.feed(c.array([7, 6]), lod=[[0, 2, 7]])
    return [c.op("add_position_encoding", {"X": x}, alpha=0.5, beta=2.0) for x in (c.input([-1, 5, 6]), sequences)]


@recipe(
    "cross_entropy cross_entropy2 smooth_l1_loss squared_l2_distance rank_loss margin_rank_loss kldiv_loss accuracy"
)
def losses(c):
    chances, labels = c.input([-1, 4], low=0.05, high=0.95), c.input([-1, 1], "int64", 0, 3)
    x, y, weight = (c.input([-1, 2, 3]) for _ in range(3))
    left, right, side = (c.input([-1, 1]) for _ in range(3))
    best, places = c.op("top_k", {"X": chances}, "Out Indices", k=2)
    return [
        c.op("cross_entropy", {"X": chances, "Label": labels}, "Y", ignore_index=1),
        c.op("cross_entropy", {"X": chances, "Label": chances}, "Y", soft_label=True),
        c.op("cross_entropy2", {"X": chances, "Label": labels}, "Y XShape MatchX")[0],
        c.op("smooth_l1_loss", {"X": x, "Y": y}, "Out Diff")[0],
        c.op("smooth_l1_loss", {"X": x, "Y": y, "InsideWeight": weight, "OutsideWeight": x}, "Out Diff", sigma=2.0)[0],
        c.op("squared_l2_distance", {"X": x, "Y": y}, "Out sub_result")[0],
        c.op("rank_loss", {"Label": side, "Left": left, "Right": right}),
        c.op("margin_rank_loss", {"Label": side, "X1": left, "X2": right}, "Out Activated", margin=0.3)[0],
        c.op("kldiv_loss", {"X": x, "Target": y}, "Loss"),
        c.op("accuracy", {"Out": best, "Indices": places, "Label": labels}, "Accuracy Correct Total"),
    ]


@recipe("fake_channel_wise_quantize_abs_max fake_quantize_moving_average_abs_max")
def quantising(c):
    x = c.input([-1, 3, 8])
    inputs = {"X": x, "InScale": c.weight(np.array([1.3], "float32"))}
    return [
        c.op("fake_channel_wise_quantize_abs_max", {"X": x}, "Out OutScale"),
        c.op("fake_quantize_moving_average_abs_max", inputs, "Out OutScale", is_test=True)[0],
    ]
