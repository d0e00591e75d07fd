"""One model on one core, in fp32."""

from pathlib import Path

import numpy as np


class Paddle:
    def __init__(self, folder: Path) -> None:
        from paddle import inference

        if (folder / "__model__").exists():
            config = inference.Config(str(folder))
        else:
            (program,) = [*folder.glob("*.pdmodel"), *folder.glob("*.json")]
            config = inference.Config(str(program), str(folder / "inference.pdiparams"))
        config.enable_mkldnn()
        config.set_mkldnn_cache_capacity(10)
        config.set_cpu_math_library_num_threads(1)
        config.disable_glog_info()
        self._predictor = inference.create_predictor(config)
        self._input = self._predictor.get_input_handle(self._predictor.get_input_names()[0])
        self._output = self._predictor.get_output_handle(self._predictor.get_output_names()[0])

    def __call__(self, data: np.ndarray, offsets: np.ndarray | None = None) -> np.ndarray:
        self._input.copy_from_cpu(np.ascontiguousarray(data))
        if offsets is not None:
            self._input.set_lod([offsets.tolist()])
        self._predictor.run()
        return self._output.copy_to_cpu()


class OpenVino:
    def __init__(self, folder: Path) -> None:
        import openvino

        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        model = openvino.Core().compile_model(folder / "inference.pdmodel", "CPU", config)
        self._request = model.create_infer_request()

    def __call__(self, data: np.ndarray) -> np.ndarray:
        return self._request.infer([data], share_inputs=True)[0]


# "unsorted" is Paddle on rows as they come, each batch padded to its longest.
ENGINES = {"paddle": Paddle, "unsorted": Paddle, "openvino": OpenVino}
