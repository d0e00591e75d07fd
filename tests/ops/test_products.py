import paddle
import paddle.nn.functional as F

from tests.ops.harness import both, case


@case("matmul_v2 pd_op.matmul")
def test_matmul(c):
    x, vector, whole = c.input([-1, 2, 4, 4]), c.weight(c.array([4])), c.input([-1, 3, 3], "int64", -99, 99)
    others = [c.input([-1, 1, 4, 4]), c.weight(c.array([4, 4])), vector]
    return [
        [[paddle.matmul(x, y, c.flag(), c.flag()), paddle.matmul(y, x, c.flag(), c.flag())] for y in others],
        [vector @ vector, whole @ whole, F.linear(x, c.weight(c.array([4, 5])), c.weight(c.array([5])))],
    ]


@case("pd_op.matmul")
def test_channels_after_a_product(c):
    """Engines fuse it into the product."""
    return [
        combine(c.input([-1, 3, 4, 4]) @ c.weight(c.array([4, width])), c.weight(c.array([3, 1, 1], low=0.5)))
        for combine in (paddle.add, paddle.multiply, paddle.divide)
        for width in (1, 3, 4)
    ]


@case("pd_op.multiply")
def test_columns_scaled_before_a_convolution(c):
    scaled = c.input([-1, 1, 4, 3]) * c.weight(c.array([3]))
    return F.conv2d(scaled, c.weight(c.array([1, 1, 3, 3])), padding=1)


@case("matmul mul fc linear_v2")
def test_legacy_products(c):
    x, square, vector = c.input([-1, 2, 3, 4]), c.input([-1, 2, 4, 4]), c.weight(c.array([4]))

    def weight(*shape):
        return c.weight(c.array(shape))

    return [
        c.op("matmul", {"X": x, "Y": square}),
        c.op("matmul", {"X": square, "Y": x}, transpose_X=c.flag(), transpose_Y=True, alpha=c.float(0.1, 2)),
        [c.op("matmul", {"X": x, "Y": vector}), c.op("matmul", {"X": vector, "Y": square})],
        [c.op("mul", {"X": x, "Y": weight(24, 5)}), c.op("mul", {"X": x, "Y": weight(4, 5, 2)}, x_num_col_dims=3)],
        c.op("mul", {"X": x, "Y": weight(2, 6, 5)}, x_num_col_dims=2, y_num_col_dims=2),
        c.op("fc", {"Input": x, "W": weight(24, 5)}),
        c.op("fc", {"Input": x, "W": weight(4, 5), "Bias": weight(5)}, in_num_col_dims=3, activation_type="relu"),
        c.op("fc", {"Input": x, "W": weight(28, 9), "Bias": weight(1, 5)}, padding_weights=True),
        c.op("linear_v2", {"input": x, "weight": weight(4, 4), "bias": weight(4)}, "out", transpose_weight=False),
    ]


@case("pd_op.matmul_with_flatten pd_op.fc pd_op.linear_v2")
def test_pir_linear_layers(c):
    x, weight, bias = c.input([-1, 3, 4]), c.weight(c.array([4, 4])), c.weight(c.array([4]))
    return [
        paddle._C_ops.matmul_with_flatten(x, weight, 2, 1),
        paddle._C_ops.fc(x, weight, bias, 2, "relu", False),
        [paddle._C_ops.linear_v2(x, weight, bias, transpose) for transpose in (False, True)],
    ]


@case(both("bmm mv dot addmm baddbmm multi_dot cross kron") + " bilinear_tensor_product pd_op.bilinear")
def test_other_products(c):
    x, y, cube = c.input([-1, 3]), c.input([-1, 3]), c.input([-1, 3, 3])
    matrix, vector = c.weight(c.array([3, 3])), c.weight(c.array([3]))
    return [
        [paddle.bmm(cube, cube), paddle.mv(x, vector), paddle.dot(x, y), paddle.dot(vector, vector)],
        [paddle.addmm(y, x, matrix, 0.5, 2.0), paddle.baddbmm(cube, cube, cube, beta=0.5, alpha=2.0)],
        [paddle.linalg.multi_dot([x, matrix, vector]), paddle.cross(x, y, axis=1), paddle.cross(matrix, matrix.T)],
        [paddle.kron(cube, matrix), F.bilinear(x, y, c.weight(c.array([5, 3, 3])), c.weight(c.array([1, 5])))],
    ]


def einsums(c, equations, sizes):
    return [
        paddle.einsum(equation, *(c.input([sizes[label] for label in term]) for term in terms))
        for equation in equations.split()
        for terms in [equation.partition("->")[0].replace("...", ".").split(",")]
    ]


@case(both("einsum"))
def test_einsum(c):
    sizes = {"b": -1, "h": 2, "i": 3, "j": 4, "k": 5, "l": 2, ".": -1}
    return einsums(
        c,
        "bij,bjk->bik bhik,bhjk->bhij bik,bkhl->bihl bijk,bljk->bil bi,bj->bij bi,bi->b bij,bk->bi bii->bi bij->bji "
        "...ij,...jk->...ik bijk->bj bij,bjk,bkl->bil bihk,bjhk->bhji",
        sizes,
    )


@case(both("einsum"))
def test_einsum_across_rows(c):
    stretched = paddle.einsum("ij,jk->ik", c.input([3, 1]), c.input([4, 2]))
    return [einsums(c, "ij,jk ii i,i-> ij,kj->k i,j ji", {"i": 3, "j": 4, "k": 5}), stretched]
