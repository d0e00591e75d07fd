"""Save a benchmark model with random weights: `make_models.py NAME FOLDER`."""

import os
import sys

# OpenVINO, a peer for ResNet, reads only the older format.
os.environ["FLAGS_enable_pir_api"] = "0" if sys.argv[1] == "resnet" else "1"  # noqa: SIM112

import paddle
from paddle import nn
from paddle.static import InputSpec


class Encoder(nn.Layer):
    """BERT's layout, with id 0 as padding, and two classes."""

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(30522, width), nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.LayerList(
            nn.TransformerEncoderLayer(width, 12, 4 * width, dropout=0, activation="gelu") for _ in range(layers)
        )
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2), nn.Softmax())

    def forward(self, ids: paddle.Tensor) -> paddle.Tensor:
        mask = ((ids == 0).astype("float32") * -1e4).unsqueeze([1, 2])
        hidden = self.norm(self.words(ids) + self.positions(paddle.arange(paddle.shape(ids)[1], dtype="int64")))
        for layer in self.layers:
            hidden = layer(hidden, mask)
        return self.head(hidden[:, 0])


def mlp() -> nn.Layer:
    return nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid())


def resnet() -> nn.Layer:
    model = paddle.vision.models.resnet50()
    # Untrained, the activations double in every block and one class always wins. Real statistics keep them in range.
    for layer in model.sublayers():
        if isinstance(layer, nn.BatchNorm2D):
            layer._momentum = 0.0
    with paddle.no_grad():
        model(nn.functional.interpolate(paddle.randn([8, 3, 14, 14]), size=[224, 224], mode="bilinear"))
    return nn.Sequential(model, nn.Softmax())


MODELS = {
    "mlp": (mlp, InputSpec([None, 32], "float32", "x")),
    "encoder": (lambda: Encoder(6, 384), InputSpec([None, None], "int64", "ids")),
    "bert": (lambda: Encoder(12, 768), InputSpec([None, None], "int64", "ids")),
    "resnet": (resnet, InputSpec([None, 3, 224, 224], "float32", "x")),
}

if __name__ == "__main__":
    paddle.seed(0)
    make, feed = MODELS[sys.argv[1]]
    model = make()
    model.eval()
    paddle.jit.save(model, os.path.join(sys.argv[2], "inference"), input_spec=[feed])
