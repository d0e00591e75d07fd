import numpy as np
import paddle

from tests.ops.harness import both, case

DETERMINANTS = " determinant slogdeterminant pd_op.det pd_op.slogdet"


@case("tril_triu pd_op.tril pd_op.triu " + both("diagonal trace diag_embed"))
def test_diagonals(c):
    x = c.input([-1, 3, 4, -1])
    return [
        [paddle.tril(x), paddle.triu(x, c.int(-2, 2)), paddle.tril(x > 0, c.int(-2, 2))],
        [f(x, c.int(-1, 1), *axes) for f in (paddle.diagonal, paddle.trace) for axes in ((1, 2), (-1, 1))],
        [paddle.diag_embed(x), paddle.diag_embed(x, c.int(-2, 2), 3, 1)],
    ]


@case("diag_v2 pd_op.diag " + both("fill_diagonal_tensor"))
def test_single_matrices(c):
    x, vector = c.input([3, 4]), c.input([3])
    return [
        [paddle.diag(x, c.int(-2, 2)), paddle.diag(vector), paddle.diag(vector, c.int(-2, 2), 7), paddle.diagflat(x)],
        [paddle.diagonal_scatter(x, vector, 1), paddle.trace(x), paddle.diagonal(x, 5)],
    ]


@case(both("inverse cholesky solve triangular_solve cholesky_solve matrix_power") + DETERMINANTS)
def test_linear_algebra(c):
    x, y = c.feed(c.array([2, 3, 3], "float64") + 5 * np.eye(3), [2, 3, 3]), c.input([2, 3, 2], "float64")
    linalg = paddle.linalg
    solve = linalg.solve if c.pir else lambda x, y: c.op("solve", {"X": x, "Y": y})
    det = linalg.det(x) if c.pir else c.op("determinant", {"Input": x})
    return [
        [linalg.inv(x), det, [solve(x, other) for other in (y, c.weight(c.array([3], "float64")))]],
        [linalg.cholesky(paddle.matmul(x, x, True), upper) for upper in (True, False)],
        [linalg.triangular_solve(x, y, c.flag(), c.flag(), unit) for unit in (True, False)],
        [linalg.slogdet(-x), [linalg.cholesky_solve(y, x, upper) for upper in (True, False)]],
        [linalg.matrix_power(x, n) for n in (-2, 0, 1, 5)],
    ]
