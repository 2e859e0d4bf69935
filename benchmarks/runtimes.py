"""The encoder on each CPU runtime: time, and error on pictures that calibration did not see.

It needs `pip install openvino nncf`, which segcast itself does not use.
"""

import os

os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}

import argparse
import tempfile
import time
from pathlib import Path

import nncf
import numpy as np
import onnxruntime
import openvino
import torch
from onnxruntime import quantization
from pydicom import examples

from segcast.configs import ModelSettings
from segcast.engine import onnx_export
from segcast.engine.building import load_network
from segcast.phantom import Phantom
from segcast.prompters.geometry import resize


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    torch.set_num_threads(threads)
    stage = load_network(ModelSettings()).encode
    side = stage.frame_shapes[0][1:3]
    pictures = [*examples.ybr_color.pixel_array[::8], *(Phantom(side, n, seed=n).frame(n)[0] for n in (1, 2, 4, 9))]
    calibration = [resize(rgb, side)[None].astype(np.float32) for rgb in pictures]
    probe = resize(examples.rgb_color.pixel_array, side)[None].astype(np.float32)
    exact = stage.module(torch.from_numpy(probe))[0].numpy()

    def report(name: str, run) -> None:
        error, started = abs(run(probe) - exact).mean() / abs(exact).mean(), time.perf_counter()
        for _ in range(5):
            run(probe)
        print(f"{name}: {200 * (time.perf_counter() - started):.0f} ms, feature error {error:.1%}", flush=True)

    def on_onnxruntime(file: Path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(file, options)
        return lambda rgb: session.run(None, {"rgb": rgb})[0]

    def on_openvino(model: openvino.Model):
        compiled = openvino.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": threads})
        return lambda rgb: compiled(rgb)[0]

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"rgb": rgb} for rgb in calibration])

        def get_next(self) -> dict | None:
            return next(self.feeds, None)

    report("PyTorch fp32", lambda rgb: stage.module(torch.from_numpy(rgb))[0].numpy())
    with tempfile.TemporaryDirectory() as folder:
        fp32, dynamic, static = (Path(folder, f"{name}.onnx") for name in ("fp32", "dynamic", "static"))
        onnx_export.export(stage, 1, False, fp32)
        report("ONNX Runtime fp32", on_onnxruntime(fp32))
        onnx_export.export(stage, 1, True, dynamic)
        report("ONNX Runtime int8, ranges found on each frame", on_onnxruntime(dynamic))
        how = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
        unsigned, operators = quantization.QuantType.QUInt8, quantization.QuantFormat.QOperator
        quantization.quantize_static(fp32, static, Reader(), operators, activation_type=unsigned, **how)
        report("ONNX Runtime int8, calibrated", on_onnxruntime(static))
        model = openvino.convert_model(fp32)
        report("OpenVINO fp32", on_openvino(model))
        model = nncf.quantize(model, nncf.Dataset(calibration), model_type=nncf.ModelType.TRANSFORMER)
        report("OpenVINO int8, calibrated", on_openvino(model))


if __name__ == "__main__":
    main()
