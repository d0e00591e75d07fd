"""Tiny models saved by real Paddle. Each function returns the model's path and what Paddle computes with it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Tiny:
    path: Path
    paddle: Callable[..., np.ndarray | list[np.ndarray]]
    """Paddle's results for a batch, with the feeds in order."""

    def alone(self, *feeds) -> list:
        """Paddle's single result for each row, run by itself."""
        return [self.paddle(*(np.asarray(cell)[None] for cell in row))[0] for row in zip(*feeds, strict=True)]


def save(folder: Path, forward, feeds: dict[str, tuple[list[int], str]], layers=()) -> Tiny:
    """Save `forward(*feeds)`. `feeds` maps names to a shape and a type; `layers` are those that it uses."""
    import paddle

    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.parts = paddle.nn.LayerList(layers)

        def forward(self, inputs):
            return forward(*inputs)

    net = Net()
    net.eval()
    specs = [paddle.static.InputSpec(shape, dtype, name) for name, (shape, dtype) in feeds.items()]
    paddle.jit.save(net, str(folder / "model"), input_spec=[specs])

    def run(*arrays):
        typed = [np.asarray(array, dtype) for array, (_, dtype) in zip(arrays, feeds.values(), strict=True)]
        with paddle.no_grad():
            results = forward(*map(paddle.to_tensor, typed))
        return [result.numpy() for result in results] if isinstance(results, list | tuple) else results.numpy()

    return Tiny(folder, run)


def mlp(folder: Path, features: int = 4, outputs: int = 1, seed: int = 0) -> Tiny:
    """Feed `x`, float32 [-1, features], to [-1, outputs]."""
    import paddle

    paddle.seed(seed)
    net = paddle.nn.Sequential(paddle.nn.Linear(features, 16), paddle.nn.ReLU(), paddle.nn.Linear(16, outputs))
    return save(folder, net, {"x": ([-1, features], "float32")}, [net])


def bag(folder: Path, vocabulary: int = 50, outputs: int = 2, seed: int = 0) -> Tiny:
    """Feed `ids`, int64 [-1, -1], embedded and averaged, to [-1, outputs]. Padding would change its answers."""
    import paddle

    paddle.seed(seed)
    table, head = paddle.nn.Embedding(vocabulary, 8), paddle.nn.Linear(8, outputs)
    return save(folder, lambda ids: head(table(ids).mean(axis=1)), {"ids": ([-1, -1], "int64")}, [table, head])
