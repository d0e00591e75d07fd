"""Writes `checkpoint` and `sparse_table` beside this file. Run it with Paddle 1.8.5, on Python 3.7."""

import shutil
from pathlib import Path

import numpy as np
from paddle import fluid
from paddle.fluid import layers

HERE = Path(__file__).resolve().parent
EXECUTOR = fluid.Executor(fluid.CPUPlace())
RANDOM = np.random.RandomState(0)


def without_call_stacks(program):
    for block in program.blocks:
        for op in block.ops:
            op._remove_attr("op_callstack")
    return program


def save_case(folder, program, feeds, fetch):
    (result,) = EXECUTOR.run(program, feed=feeds, fetch_list=[fetch])
    arrays = {"feed/" + name: value for name, value in feeds.items()}
    (folder / "cases").mkdir()
    np.savez(str(folder / "cases" / "0.npz"), **arrays, **{"fetch/" + fetch.name: result})


def checkpoint(folder):
    """Trained from a reader, with a schedule, clipping and a metric; one file of weights, with any name."""
    x, label = fluid.data("x", [None, 4]), fluid.data("label", [None, 1], "int64")
    loader = fluid.io.DataLoader.from_generator([x, label], capacity=2, iterable=False, use_double_buffer=True)
    hidden = layers.dropout(layers.batch_norm(layers.fc(x, 4, param_attr="tower/w", act="relu")), 0.25)
    probability = layers.fc(hidden, 2, act="softmax")
    loss = layers.mean(layers.cross_entropy(probability, label))
    layers.auc(probability, label, num_thresholds=7)
    main = fluid.default_main_program()
    inference = main.clone(for_test=True)._inference_optimize()._prune_with_input(["x"], [probability.name])
    rate = layers.exponential_decay(0.1, 2, 0.5)
    fluid.optimizer.Adam(rate, grad_clip=fluid.clip.GradientClipByGlobalNorm(1.0)).minimize(loss)
    EXECUTOR.run(fluid.default_startup_program())
    batches = [(RANDOM.randn(8, 4).astype("float32"), RANDOM.randint(0, 2, (8, 1))) for _ in range(3)]
    loader.set_batch_generator(lambda: iter(batches))
    loader.start()
    for _ in batches:
        EXECUTOR.run(main)
    loader.reset()
    fluid.io.save_persistables(EXECUTOR, str(folder), main, filename="epoch_3")
    (folder / "__model__").write_bytes(without_call_stacks(main).desc.serialize_to_string())
    save_case(folder, inference, {"x": RANDOM.randn(3, 4).astype("float32")}, probability)


def sparse_table(folder):
    """A SelectedRows table that stores 4 of its 1,000 rows, out of order."""
    ids = fluid.data("ids", [None, 1], "int64")
    block = fluid.default_main_program().global_block()
    kind = fluid.core.VarDesc.VarType.SELECTED_ROWS
    table = block.create_var(name="table", type=kind, dtype="float32", shape=[1000, 3], persistable=True)
    rows = block.create_var(name="rows", dtype="float32")
    block.append_op(type="lookup_table", inputs={"W": table, "Ids": ids}, outputs={"Out": rows})
    out = layers.fc(rows, 2)
    EXECUTOR.run(fluid.default_startup_program())
    stored = fluid.global_scope().var("table").get_selected_rows()
    stored.set_height(1000)
    stored.set_rows([700, 3, 42, 999])
    stored.get_tensor().set(RANDOM.randn(4, 3).astype("float32"), fluid.CPUPlace())
    main = fluid.default_main_program()
    fluid.io.save_persistables(EXECUTOR, str(folder), main)
    save_case(folder, main, {"ids": np.array([[42], [700], [999], [42]])}, out)
    saved = main.clone()
    fluid.io.prepend_feed_ops(saved, ["ids"])
    fluid.io.append_fetch_ops(saved, [out.name])
    (folder / "__model__").write_bytes(without_call_stacks(saved).desc.serialize_to_string())


for make in (checkpoint, sparse_table):
    main_program, startup_program = fluid.Program(), fluid.Program()
    main_program.random_seed = startup_program.random_seed = 1
    shutil.rmtree(str(HERE / make.__name__), ignore_errors=True)
    scope = fluid.scope_guard(fluid.Scope())
    with fluid.program_guard(main_program, startup_program), fluid.unique_name.guard(), scope:
        make(HERE / make.__name__)
