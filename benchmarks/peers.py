"""LiteRT, ONNX Runtime and OpenVINO as functions from a list of arrays to a list of arrays, with telemetry off."""

import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses its own stub, which sends nothing


def litert(path, inputs, threads):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(path), num_threads=threads)
    interpreter.allocate_tensors()
    sources = [detail["index"] for detail in interpreter.get_input_details()]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def run(arrays):
        for index, array in zip(sources, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


def onnx_runtime(path, inputs, threads):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def openvino(path, inputs, threads):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({i: list(array.shape) for i, array in enumerate(inputs)})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings | {"ENABLE_HYPER_THREADING": True}).create_infer_request()
    return lambda arrays: list(request.infer(arrays, share_inputs=True).values())


PEERS = {
    ".tflite": {"LiteRT": litert, "OpenVINO": openvino},
    ".onnx": {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino},
}
