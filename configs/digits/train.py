"""Train the demo model with PaddlePaddle and save it for inference."""

from pathlib import Path

import paddle
from data import digits
from paddle import nn


class Reader(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))

    def logits(self, pixels: paddle.Tensor) -> paddle.Tensor:
        return self.layers(pixels / 16)

    def forward(self, pixels: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
        probabilities = nn.functional.softmax(self.logits(pixels))
        return probabilities.argmax(axis=1), probabilities.max(axis=1)


if __name__ == "__main__":
    paddle.seed(0)
    _, pixels, labels = map(paddle.to_tensor, digits(held_out=False))
    model = Reader()
    optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())
    for _ in range(300):
        nn.functional.cross_entropy(model.logits(pixels), labels).backward()
        optimizer.step()
        optimizer.clear_grad()
    model.eval()
    feed = paddle.static.InputSpec([None, 64], "float32", "pixels")
    paddle.jit.save(model, str(Path(__file__).parent / "model" / "digits"), input_spec=[feed])
