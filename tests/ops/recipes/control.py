import numpy as np

from tests.ops.exporting import base
from tests.ops.ragged import lengths, nested, sequences
from tests.ops.recipes import recipe

layers = base.layers


@recipe("recurrent rnn_memory_helper")
def static_rnn(c):
    steps = layers.transpose(c.input([-1, 4, 3]), [1, 0, 2])
    rnn = layers.StaticRNN()
    with rnn.step():
        word = rnn.step_input(steps)
        before = rnn.memory(shape=[-1, 2], batch_ref=word, init_value=0.5)
        hidden = layers.fc([word, before], 2, act="tanh")
        rnn.update_memory(before, hidden)
        rnn.output(hidden, word * 2)
    return rnn()


@recipe("lod_rank_table max_sequence_len lod_tensor_to_array array_to_lod_tensor shrink_rnn_memory")
def dynamic_rnn(c):
    x = sequences(c, [3], [2, 5, 1, 5, 3])
    rnn = layers.DynamicRNN()
    with rnn.block():
        word, before = rnn.step_input(x), rnn.memory(shape=[2], value=0.1)
        hidden = layers.fc([word, before], 2, act="tanh")
        rnn.update_memory(before, hidden)
        rnn.output(hidden)
    return [rnn(), layers.sequence_last_step(rnn())]


@recipe("reorder_lod_tensor_by_rank")
def decoder_with_attention(c):
    source, target = (sequences(c, [3], lengths(c, shortest=1)) for _ in range(2))
    start = layers.sequence_last_step(source)
    rnn = layers.DynamicRNN()
    with rnn.block():
        word, memory = rnn.step_input(target), rnn.static_input(source)
        before = rnn.memory(init=start, need_reorder=True)
        weights = layers.sequence_softmax(layers.fc(memory * layers.sequence_expand(before, memory), 1))
        context = layers.sequence_pool(layers.elementwise_mul(memory, weights), "sum")
        hidden = layers.fc([word, context], 3, act="tanh")
        rnn.update_memory(before, hidden)
        rnn.output(hidden)
    return rnn()


@recipe("lod_tensor_to_array")
def dynamic_rnn_over_sentences(c):
    x = nested(c, [3], shortest=1)
    rnn = layers.DynamicRNN()
    with rnn.block():
        sentence, before = layers.sequence_pool(rnn.step_input(x), "average"), rnn.memory(shape=[3])
        hidden = layers.tanh(sentence + before)
        rnn.update_memory(before, hidden)
        rnn.output(hidden)
    return rnn()


def _if_else(x, limit):
    choice = layers.IfElse(layers.reduce_sum(x, 1, keep_dim=True) > limit)
    with choice.true_block():
        choice.output(layers.fc(choice.input(x), 2))
    with choice.false_block():
        choice.output(layers.fc(choice.input(x), 2, act="tanh"))
    return choice()


@recipe("split_lod_tensor merge_lod_tensor")
def if_else(c):
    x = c.feed(c.array([7, 3]))
    return [_if_else(x, limit) for limit in (0.0, 100.0, -100.0)]


@recipe("conditional_block")
def switch(c):
    level, result = c.feed(np.array([1.5], np.float32), [1]), layers.fill_constant([2], "float32", -1)
    with layers.Switch() as cases:
        for limit in (1.0, 2.0, 3.0):
            with cases.case(level < limit):
                layers.assign(layers.fill_constant([2], "float32", limit), result)
    return result * level


@recipe("while write_to_array read_from_array tensor_array_to_tensor")
def array_of_sequences(c):
    index, end = (layers.fill_constant([1], "int64", value) for value in (0, 2))
    array = layers.array_write(sequences(c, [2]), index)
    going = layers.less_than(index, end)
    with layers.While(going).block():
        item = layers.array_read(array, index)
        layers.increment(index)
        layers.array_write(layers.sequence_concat([item, item * 2]), index, array)
        layers.less_than(index, end, cond=going)
    return [layers.array_read(array, index), layers.tensor_array_to_tensor(array, 0)]


@recipe("beam_search beam_search_decode")
def beam_search(c):
    """Word 0 ends a sentence. Some sources end early, and some not at all."""
    context = c.feed(c.array([5, 4]))
    starts = [
        c.feed(np.full((5, 1), fill, dtype), lod=[range(6)] * 2) for fill, dtype in [(1, "int64"), (0, "float32")]
    ]
    step, end = (layers.fill_constant([1], "int64", value) for value in (0, 7))
    states, ids, scores = (layers.array_write(x, step) for x in (context, *starts))
    going = layers.less_than(step, end)
    with layers.While(going).block():
        state, last_ids, last_scores = (layers.array_read(array, step) for array in (states, ids, scores))
        words = layers.embedding(last_ids, [4, 4])
        state = layers.tanh(layers.sequence_expand(state, last_scores) * 1.5 + words)
        chances, best = layers.topk(layers.lod_reset(layers.softmax(state * 2), last_scores), 3)
        chosen = layers.beam_search(last_ids, last_scores, best, chances, 3, 0, is_accumulated=False)
        layers.increment(step)
        for x, array in zip((state, *chosen), (states, ids, scores)):
            layers.array_write(x, step, array)
        layers.logical_and(layers.less_than(step, end), layers.logical_not(layers.is_empty(chosen[0])), out=going)
    return layers.beam_search_decode(ids, scores, 3, 0)
