import numpy as np

from tests.ops.exporting import base
from tests.ops.ragged import lengths, nested, sequences
from tests.ops.recipes import recipe

layers = base.layers
POOLS = ["sum", "average", "sqrt", "max", "first", "last"]


@recipe("sequence_pool")
def pool(c):
    feeds = [sequences(c, [3]), sequences(c, [2, 2]), nested(c, [3])]
    return [layers.sequence_pool(x, kind, is_test=True, pad_value=c.pick(0.0, 1.5)) for x in feeds for kind in POOLS]


@recipe("sequence_pool sequence_conv")
def pool_of_pools(c):
    sentences = layers.sequence_pool(nested(c, [3], shortest=1), "max")
    return layers.sequence_pool(layers.sequence_conv(sentences, 4, act="tanh"), "average")


@recipe("sequence_softmax")
def softmax(c):
    return [layers.sequence_softmax(x) for x in (sequences(c, [1], lengths(c, shortest=1), high=90), nested(c, [1], 1))]


@recipe("sequence_conv")
def conv(c):
    x = sequences(c, [3])
    windows = [(3, None), (4, None), (2, 0), (3, -3), (2, 1)]
    return [layers.sequence_conv(x, 2, size, padding_start=start) for size, start in windows]


@recipe("sequence_conv")
def conv_with_trained_padding(c):
    inputs = {"X": sequences(c, [3], lengths(c, shortest=1)), "Filter": c.weight(c.array([12, 2]))}
    inputs["PaddingData"] = c.weight(c.array([3, 3]))
    return c.op("sequence_conv", inputs, contextLength=4, contextStart=-2, paddingTrainable=True)


@recipe("sequence_pad sequence_unpad")
def pad(c):
    x, filler = sequences(c, [3]), layers.assign(c.array([3]))
    fixed, sizes = layers.sequence_pad(x, layers.assign(c.array([1])), maxlen=8)
    return [fixed, sizes, layers.sequence_pad(x, filler, maxlen=6), layers.sequence_unpad(fixed * 2, sizes)]


@recipe("sequence_pad sequence_unpad")
def pad_to_longest(c):
    padded, sizes = layers.sequence_pad(sequences(c, [3]), layers.assign(c.array([1])))
    return [padded, layers.sequence_unpad(layers.reduce_sum(padded, 2), sizes)]


@recipe("sequence_expand")
def expand(c):
    counts = lengths(c)
    y, deep = sequences(c, [1], counts), nested(c, [1])
    items, parts = c.feed(c.array([len(counts), 2])), sequences(c, [2], lengths(c, shortest=1))
    return [layers.sequence_expand(x, *reference) for x in (items, parts) for reference in [(y,), (deep, 0)]]


@recipe("sequence_expand sequence_expand_as sequence_softmax")
def attention(c):
    words = sequences(c, [3], lengths(c, shortest=1))
    query = layers.sequence_pool(words, "last")
    scores = layers.fc(words * layers.sequence_expand(query, words), 1)
    weighted = layers.elementwise_mul(words, layers.sequence_softmax(scores))
    return [layers.sequence_pool(weighted, "sum"), layers.sequence_expand_as(query, words)]


@recipe("sequence_concat")
def concat(c):
    return layers.sequence_concat([sequences(c, [2]) for _ in range(3)])


@recipe("sequence_slice")
def slices(c):
    first, length = (c.feed(np.array(column, np.int64)[:, None]) for column in ([0, 2, 1], [3, 1, 2]))
    return layers.sequence_slice(sequences(c, [2], [3, 4, 5]), first, length)


@recipe("sequence_reverse sequence_reshape")
def reverse_and_reshape(c):
    x = sequences(c, [4], [2, 0, 6, 4])
    return [layers.sequence_reverse(x), layers.sequence_reshape(x, 2), layers.sequence_reshape(x, 8)]


@recipe("sequence_enumerate sequence_erase")
def ids(c):
    x, deep = sequences(c, [1], dtype="int64", low=0, high=4), nested(c, [1], dtype="int32", low=0, high=3)
    erased = [
        c.op("sequence_erase", {"X": feed}, tokens=tokens) for feed, tokens in [(x, [1, 3]), (x, []), (deep, [0])]
    ]
    return [layers.sequence_enumerate(x, 3, pad_value=9), erased]


@recipe("sequence_scatter")
def scatter(c):
    sizes = lengths(c, shortest=1)
    ids, updates = sequences(c, [1], sizes, dtype="int64", low=0, high=3), sequences(c, [1], sizes)
    return layers.sequence_scatter(c.feed(c.array([len(sizes), 4])), ids, updates)


@recipe("lod_reset")
def reset(c):
    x, offsets = sequences(c, [2], [2, 4]), c.feed(np.array([0, 1, 3, 6], np.int32))
    resets = [layers.lod_reset(x, target_lod=[0, 3, 3, 6]), layers.lod_reset(x, offsets)]
    return [layers.sequence_pool(y, "sum") for y in resets] + [layers.lod_append(x, list(range(7)))]


@recipe("lod_reset")
def reset_from_another(c):
    x = sequences(c, [2])
    return layers.sequence_pool(layers.lod_reset(layers.reshape(x, [-1, 2]), x), "max")


@recipe("row_conv")
def row_conv(c):
    return layers.row_conv(sequences(c, [3], lengths(c, shortest=1)), 2)


@recipe("gru")
def gru(c):
    x = sequences(c, [3])
    start = layers.fc(layers.sequence_pool(x, "sum"), 4)
    return [
        layers.dynamic_gru(layers.fc(x, 12), 4),
        layers.dynamic_gru(layers.fc([x, layers.tanh(x)], 12), 4, is_reverse=True, h_0=start, origin_mode=True),
        layers.dynamic_gru(layers.fc(x, 12, act="tanh"), 4, candidate_activation="relu"),
        layers.dynamic_gru(layers.fc(x, 12), 4, is_reverse=True, gate_activation="tanh", h_0=start),
    ]


@recipe("lstm")
def lstm(c):
    x, bias = sequences(c, [3]), base.ParamAttr(initializer=base.initializer.Uniform())
    start = [layers.fc(layers.sequence_pool(x, "sum"), 4) for _ in range(2)]
    return [
        layers.dynamic_lstm(layers.fc(x, 16), 16, bias_attr=bias),
        layers.dynamic_lstm(layers.fc(x, 16), 16, *start, use_peepholes=False, is_reverse=True),
        layers.dynamic_lstm(layers.fc(x, 16), 16, candidate_activation="relu", cell_activation="sigmoid"),
        layers.dynamic_lstm(layers.fc(x, 16), 16, gate_activation="tanh", cell_activation="identity"),
    ]


@recipe("lstmp")
def lstmp(c):
    x, bias = layers.fc(sequences(c, [3]), 16), base.ParamAttr(initializer=base.initializer.Uniform())
    return [
        layers.dynamic_lstmp(x, 16, 2, bias_attr=bias),
        layers.dynamic_lstmp(x, 16, 3, is_reverse=True, proj_activation="identity", cell_clip=0.3, proj_clip=0.1),
        layers.dynamic_lstmp(x, 16, 2, use_peepholes=False, proj_activation="relu"),
    ]


@recipe("lstm_unit")
def lstm_unit(c):
    return layers.lstm_unit(c.input([-1, 3]), c.input([-1, 4]), c.input([-1, 4]), forget_bias=0.7)


@recipe("crf_decoding")
def crf(c):
    sizes = lengths(c)
    inputs = {"Emission": sequences(c, [5], sizes), "Transition": c.weight(c.array([7, 5]))}
    label = sequences(c, [1], sizes, dtype="int64", low=0, high=4)
    return [c.op("crf_decoding", given, "ViterbiPath") for given in (inputs, dict(inputs, Label=label))]


@recipe("ctc_align")
def ctc(c):
    x = sequences(c, [1], lengths(c, shortest=1), dtype="int64", low=0, high=2)
    kept = c.op("ctc_align", {"Input": x}, "Output", blank=1, merge_repeated=False)
    return [layers.ctc_greedy_decoder(sequences(c, [3], lengths(c, shortest=1)), blank=0), kept]


@recipe("gru lstm fusion_gru fusion_lstm")
def defaults_and_fused_layers(c):
    sizes = lengths(c, shortest=1)

    def weights(**shapes):
        return {slot: c.weight(c.array(shape, low=-1, high=1)) for slot, shape in shapes.items()}

    gru = {"Input": sequences(c, [9], sizes), **weights(Weight=[3, 9])}
    lstm = {"Input": sequences(c, [12], sizes), **weights(Weight=[3, 12], Bias=[1, 21])}
    x = sequences(c, [2], sizes)
    fused_gru = {"X": x, **weights(WeightX=[2, 9], WeightH=[3, 9], Bias=[1, 9])}
    fused_lstm = {"X": x, **weights(WeightX=[2, 12], WeightH=[3, 12], Bias=[1, 21])}
    scratch = "XX BatchedInput BatchedHidden BatchedCell ReorderedH0 ReorderedC0 CheckedCell"
    return [
        c.op("gru", gru, "Hidden BatchGate BatchResetHiddenPrev BatchHidden")[0],
        c.op("lstm", lstm, "Hidden Cell BatchGate BatchCellPreAct")[:2],
        c.op("fusion_gru", fused_gru, "Hidden ReorderedH0 XX BatchedInput BatchedOut", is_reverse=True)[0],
        c.op("fusion_lstm", fused_lstm, f"Hidden Cell {scratch}")[:2],
    ]
