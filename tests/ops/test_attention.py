import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.ops.harness import case


@case("fused_softmax_mask pd_op.fused_softmax_mask")
def test_fused_softmax(c):
    return paddle.incubate.softmax_mask_fuse(c.input([-1, 2, 32, 32]), c.input([-1, 1, 32, 32]))


@case("pd_op.add_position_encoding")
def test_position_encoding(c):
    return [paddle._C_ops.add_position_encoding(c.input([-1, -1, width]), 0.5, 2.0) for width in (2, 6)]


@case("pd_op.softmax")
def test_scaled_dot_product(c):
    q, k, v = (c.input([-1, 5, 2, 4]) for _ in range(3))
    masks = [None, c.input([-1, 1, 5, 5]), c.input([-1, 2, 5, 5], "int32", -1, 9) >= 0]
    return [
        [F.scaled_dot_product_attention(q, k, v, mask, training=False) for mask in masks],
        F.scaled_dot_product_attention(q, k, v, is_causal=True, training=False),
    ]


@case("pd_op.layer_norm")
def test_transformer(c):
    model = nn.Transformer(8, 2, 1, 1, 16, activation="gelu", normalize_before=c.flag())
    model.eval()
    source, target = c.feed(c.array([-1, 5, 8]), [-1, -1, 8]), c.input([-1, 4, 8])
    return model(source, target, tgt_mask=model.generate_square_subsequent_mask(4))
