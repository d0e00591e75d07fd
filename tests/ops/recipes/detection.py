import numpy as np

from tests.ops.images import boxes, image, offsets
from tests.ops.recipes import recipe


def _regions(c, counts, extent=30):
    c.batch = len(counts)
    return c.feed(boxes(c, [sum(counts)], extent) - 3, lod=[offsets(counts)])


@recipe("density_prior_box prior_box")
def priors(c):
    inputs = {"Input": image(c, 1, [3, 4], open_sizes=True), "Image": image(c, 1, [22, 30], open_sizes=True)}
    attrs = {"variances": [0.1, 0.1, 0.2, 0.3], "fixed_sizes": [4.0, 9.0], "fixed_ratios": [1.0, 2.0]}
    return [
        c.op(
            "prior_box", inputs, "Boxes Variances", min_sizes=[5.0], aspect_ratios=[2.0], variances=attrs["variances"]
        ),
        [
            c.op("density_prior_box", inputs, "Boxes Variances", densities=[3, 1], **attrs, **more)
            for more in ({}, {"clip": False, "flatten_to_2d": True, "step_w": 8.0, "step_h": 7.0})
        ],
    ]


@recipe("box_clip iou_similarity polygon_box_transform box_coder")
def arithmetic(c):
    regions, others = _regions(c, [3, 2]), c.weight(boxes(c, [4], 30))
    info = c.feed(np.array([[20, 25, 1.5], [31, 17, 2]], "float32"))
    shifts = c.feed(c.array([5, 2, 4]), lod=[[0, 3, 5]])
    decoding = {"code_type": "decode_center_size", "axis": 1, "box_normalized": False}
    decoded = c.op("box_coder", {"PriorBox": regions, "TargetBox": shifts}, "OutputBox", **decoding)
    return [
        [c.op("box_clip", {"Input": x, "ImInfo": info}, "Output") for x in (regions, decoded)],
        [c.op("iou_similarity", {"X": regions, "Y": others}, box_normalized=flag) for flag in (False, True)],
        c.op("polygon_box_transform", {"Input": image(c, 4, [2, 3])}, "Output"),
        c.op("box_coder", {"PriorBox": others, "TargetBox": regions}, "OutputBox"),
    ]


@recipe("multiclass_nms multiclass_nms2 matrix_nms")
def suppression(c):
    scores = c.array([3, 3, 30], low=0, high=1)
    scores[1] = 0
    shared = {"BBoxes": c.feed(boxes(c, [3, 30])), "Scores": c.feed(scores)}
    lod = [[0, 9, 11, 20]]
    own = {"BBoxes": c.feed(boxes(c, [20, 3]), lod=lod), "Scores": c.feed(c.array([20, 3], low=0, high=1), lod=lod)}
    limits, both = {"nms_top_k": 20, "keep_top_k": 9}, (shared, own)
    return [
        [c.op("multiclass_nms", inputs, score_threshold=low, **limits) for inputs in both for low in (0.3, 2.0)],
        [c.op("multiclass_nms2", inputs, "Out Index", score_threshold=0.3, **limits) for inputs in both],
        c.op("matrix_nms", shared, "Out Index", score_threshold=0.3, **limits),
    ]


@recipe("roi_align roi_pool psroi_pool")
def region_pooling(c):
    regions = _regions(c, [3, 0, 4])
    inputs = {"X": image(c, 12, [9, 11]), "ROIs": regions}
    attrs = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 0.5}
    return [
        c.op("roi_align", inputs, **attrs),
        c.op("roi_pool", inputs, "Out Argmax", **attrs)[0],
        c.op("psroi_pool", inputs, output_channels=2, **attrs),
    ]


@recipe("generate_proposals collect_fpn_proposals distribute_fpn_proposals")
def proposals(c):
    c.batch, levels = 2, []
    info = c.feed(np.array([[40, 45, 1.5], [50, 37, 2]], "float32"))
    for size in (5, 3):
        inputs = {
            "Scores": c.input([-1, 3, size, size], low=0, high=1),
            "BboxDeltas": c.input([-1, 12, size, size], low=-1, high=1),
            "ImInfo": info,
            "Anchors": c.weight(boxes(c, [size, size, 3], 50)),
            "Variances": c.weight(c.array([size, size, 3, 4], low=0.5, high=1)),
        }
        attrs = {"pre_nms_topN": 50, "post_nms_topN": 12, "nms_thresh": 0.5, "min_size": 4.0, "eta": 1.0}
        levels.append(c.op("generate_proposals", inputs, "RpnRois RpnRoiProbs RpnRoisLod", **attrs))
    inputs = {"MultiLevelRois": [level[0] for level in levels], "MultiLevelScores": [level[1] for level in levels]}
    best = c.op("collect_fpn_proposals", inputs, "FpnRois", post_nms_topN=30)
    attrs = {"min_level": 2, "max_level": 4, "refer_level": 3, "refer_scale": 12}
    return [levels, best, c.op("distribute_fpn_proposals", {"FpnRois": best}, "MultiFpnRois*3 RestoreIndex", **attrs)]


@recipe("retinanet_detection_output box_decoder_and_assign")
def heads(c):
    c.batch = 2
    levels = {
        "BBoxes": [c.input([-1, count, 4], low=-0.5, high=0.5) for count in (40, 10)],
        "Scores": [c.input([-1, count, 3], low=0, high=1) for count in (40, 10)],
        "Anchors": [c.weight(boxes(c, [count], 50)) for count in (40, 10)],
        "ImInfo": c.feed(np.array([[40, 45, 1.5], [50, 37, 2]], "float32")),
    }
    attrs = {"score_threshold": 0.6, "nms_top_k": 25, "keep_top_k": 30, "nms_threshold": 0.3, "nms_eta": 1.0}
    cascade = {
        "PriorBox": _regions(c, [3, 2]),
        "PriorBoxVar": c.weight(np.array([0.1, 0.1, 0.2, 0.3], "float32")),
        "TargetBox": c.feed(c.array([5, 12])),
        "BoxScore": c.feed(c.array([5, 3], low=0, high=1)),
    }
    return [
        c.op("retinanet_detection_output", levels, **attrs),
        c.op("box_decoder_and_assign", cascade, "DecodeBox OutputAssignBox", box_clip=0.2),
    ]
