"""What real Paddle does for these tests. It runs in a process of its own, as it keeps global state and can crash."""

import contextlib
from pathlib import Path

import numpy as np

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def _mode(legacy):
    import paddle

    paddle.enable_static()
    return paddle.pir_utils.OldIrGuard() if legacy else contextlib.nullcontext()


def run(folder: Path, feeds: dict) -> list[np.ndarray]:
    """The outputs, by column, of the one model in `folder`, as `load_inference_model` opens it."""
    import paddle

    with _mode(not (folder / "model.json").exists()), paddle.static.scope_guard(paddle.static.Scope()):
        executor = paddle.static.Executor(paddle.CPUPlace())
        if (folder / "__model__").exists():
            params = "__params__" if (folder / "__params__").exists() else None
            loaded = paddle.static.load_inference_model(
                str(folder), executor, model_filename="__model__", params_filename=params
            )
        else:
            loaded = paddle.static.load_inference_model(str(folder / "model"), executor)
        program, feed_names, fetches = loaded
        assert sorted(feed_names) == sorted(feeds)
        return executor.run(program, feed=feeds, fetch_list=fetches)


def predict(folder: Path, feeds: dict) -> list[np.ndarray]:
    """The same through Paddle Inference, whose loader is another."""
    from paddle import inference

    if (folder / "__params__").exists():
        config = inference.Config(str(folder / "__model__"), str(folder / "__params__"))
    elif (folder / "__model__").exists():
        config = inference.Config()
        config.set_model(str(folder))
    else:
        program = next(file for file in folder.iterdir() if file.suffix in (".json", ".pdmodel"))
        config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    assert sorted(predictor.get_input_names()) == sorted(feeds)
    for name, value in feeds.items():
        predictor.get_input_handle(name).copy_from_cpu(value)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def make_models(root: Path) -> None:
    """Save one model for each thing that Paddle 3 can write, with Paddle's own results as its case."""
    import paddle

    paddle.seed(0)
    _save_functions(root)
    for legacy in (True, False):
        prefix = "legacy" if legacy else "pir"
        for build in (_classifier, _loop):
            with _mode(legacy), paddle.static.scope_guard(paddle.static.Scope()), paddle.utils.unique_name.guard():
                main, startup = paddle.static.Program(), paddle.static.Program()
                with paddle.static.program_guard(main, startup):
                    build(root, prefix, startup)


def _write_case(folder: Path, feeds: dict, results: dict) -> None:
    arrays = {f"feed/{name}": value for name, value in feeds.items()}
    (folder / "cases").mkdir(parents=True, exist_ok=True)
    number = len(list((folder / "cases").iterdir()))
    np.savez(folder / "cases" / f"{number}.npz", **arrays, **{f"fetch/{name}": v for name, v in results.items()})


def _export(folder: Path, feeds: list, values: dict, fetches: list, **options) -> None:
    import paddle

    executor = paddle.static.Executor(paddle.CPUPlace())
    paddle.static.save_inference_model(str(folder / "model"), feeds, fetches, executor, **options)
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, _, targets = paddle.static.load_inference_model(str(folder / "model"), executor)
        results = executor.run(program, feed=values, fetch_list=targets)
    names = [f"fetch_name_{col}" if paddle.framework.in_pir_mode() else t.name for col, t in enumerate(targets)]
    _write_case(folder, values, dict(zip(names, results, strict=True)))


def _classifier(root: Path, prefix: str, startup) -> None:
    """Two feeds and two fetches, with weights of the same shape whose order by name is not that of their use."""
    import paddle

    x, extra = paddle.static.data("x", [None, 4]), paddle.static.data("extra", [None, 4])
    hidden = paddle.nn.functional.softsign(paddle.nn.Linear(4, 4, weight_attr="fc_2.w")(x))
    scores = paddle.nn.Linear(4, 4, weight_attr="fc_10.w")(paddle.nn.functional.dropout(hidden - extra))
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    _export(root / prefix, [x, extra], {"x": X, "extra": X * X}, [scores, hidden])
    if prefix == "pir":
        paddle.static.save_inference_model(
            str(root / "pir_untrainable/model"), [x], [hidden], executor, trainable=False
        )
        paddle.static.save_inference_model(
            str(root / "pir_separate/m"), [x], [hidden], executor, separate_parameters=True
        )
        paddle.static.save_inference_model(str(root / "pir_from_inner/model"), [hidden, extra], [scores], executor)


def _loop(root: Path, prefix: str, startup) -> None:
    """The loop fills a tensor array in place, and its result is read through the array's first name."""
    import paddle

    x, steps = paddle.static.data("x", [None, 4]), paddle.static.data("steps", [1], "int64")
    layer, zero = paddle.nn.Linear(4, 4), paddle.zeros([1], "int64")
    states = paddle.tensor.array_write(x, zero)

    def body(step):
        state = paddle.nn.functional.softsign(layer(paddle.tensor.array_read(states, step)))
        paddle.tensor.array_write(state, step + 1, states)
        return [step + 1]

    paddle.static.nn.while_loop(lambda step: step < steps, body, [paddle.zeros([1], "int64")])
    last = paddle.tensor.array_read(states, steps)
    paddle.static.Executor(paddle.CPUPlace()).run(startup)
    _export(root / f"{prefix}_loop", [x, steps], {"x": X, "steps": np.array([3])}, [last])


def _save_functions(root: Path) -> None:
    import paddle

    spec = [paddle.static.InputSpec([None, 4], name="x")]

    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second = paddle.nn.Linear(4, 4), paddle.nn.Linear(4, 4)

        @paddle.jit.to_static(input_spec=spec, full_graph=True)
        def encode(self, x):
            return self.first(x)

        @paddle.jit.to_static(input_spec=spec, full_graph=True)
        def forward(self, x):
            return self.second(x)

    net = Net()
    paddle.jit.save(net, str(root / "functions/model"), combine_params=True)
    for layer in (net.second, net.first):
        _write_case(root / "functions", {"x": X}, {"fetch_name_0": layer(paddle.to_tensor(X)).numpy()})
