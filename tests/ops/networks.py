"""Layers and whole networks as users write them, each with the shape of one row of its input."""

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import models


class Encoder(nn.Layer):
    """BERT's shape: embeddings of words and places, a padding mask, encoder layers, and a pooler."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(9, 16, 0), nn.Embedding(32, 16), nn.LayerNorm(16)
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 32, activation="gelu"), 2)
        self.pooler = nn.Linear(16, 16)

    def forward(self, x):
        ids = (x.abs() * 3).astype("int64") % 9
        places = paddle.cumsum(paddle.ones_like(ids), axis=1) - 1
        mask = paddle.unsqueeze((ids == 0).astype("float32") * -1e4, [1, 2])
        return F.tanh(self.pooler(self.layers(self.norm(self.words(ids) + self.places(places)), mask)[:, 0]))


class Segmenter(nn.Layer):
    """Pyramid pooling, resized to sizes that are read from tensors."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(3, 4, 3, 2, "same"), nn.BatchNorm2D(4), nn.MaxPool2D(3, 2, ceil_mode=True))
        self.head = nn.Conv2D(16, 3, 3, padding=2, dilation=2, padding_mode="reflect")

    def forward(self, x):
        features = self.stem(x)
        size = paddle.shape(features)[2:].astype("int32")
        levels = [F.interpolate(F.adaptive_avg_pool2d(features, bins), size, mode="bilinear") for bins in (1, 2, 3)]
        scores = self.head(paddle.concat([features, *levels], 1))
        return F.interpolate(scores, paddle.shape(x)[2:].astype("int32"), mode="bilinear", align_corners=True)


class LineReader(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv2D(3, 4, 3, (2, 1), 1), nn.LSTM(4, 5, 2, "bidirect")

    def forward(self, x):
        return F.softmax(self.lstm(self.conv(x).mean(2).transpose([0, 2, 1]))[0])


_IMAGE = [3, 64, 64]

COMMON = {
    "encoder": (Encoder, [7]),
    "segmenter": (Segmenter, [3, 37, 42]),
    "line_reader": (LineReader, [3, 8, 11]),
    "shufflenet": (lambda: models.shufflenet_v2_x0_25(num_classes=5), _IMAGE),
}

OTHERS = {
    "alexnet": (lambda: models.alexnet(num_classes=0), [3, 96, 96]),
    "densenet": (lambda: models.densenet121(num_classes=5), _IMAGE),
    "googlenet": (lambda: models.googlenet(num_classes=5), [3, 224, 224]),
    "inception": (lambda: models.inception_v3(num_classes=5), [3, 139, 139]),
    "lenet": (models.LeNet, [1, 28, 28]),
    "mobilenet_v1": (lambda: models.mobilenet_v1(scale=0.25, num_classes=5), _IMAGE),
    "mobilenet_v2": (lambda: models.mobilenet_v2(scale=0.25, num_classes=5), _IMAGE),
    "mobilenet_v3": (lambda: models.mobilenet_v3_small(scale=0.5, num_classes=5), _IMAGE),
    "resnet": (lambda: models.resnet18(num_classes=5), _IMAGE),
    "resnext": (lambda: models.resnext50_32x4d(num_classes=5), _IMAGE),
    "squeezenet": (lambda: models.squeezenet1_1(num_classes=5), _IMAGE),
    "vgg": (lambda: models.vgg11(batch_norm=True, num_classes=0), _IMAGE),
}
