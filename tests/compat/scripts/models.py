"""The usual PyArmNN script: parse a TFLite file, and run it."""

import os

import numpy as np


def run_model(ann, path, data, save=lambda network, name: None):
    parser = ann.ITfLiteParser()
    network = parser.CreateNetworkFromBinaryFile(path)
    save(network, os.path.basename(path))
    graph = parser.GetSubgraphCount() - 1
    input_names, output_names = parser.GetSubgraphInputTensorNames(graph), parser.GetSubgraphOutputTensorNames(graph)
    inputs = [parser.GetNetworkInputBindingInfo(graph, name) for name in input_names]
    outputs = [parser.GetNetworkOutputBindingInfo(graph, name) for name in output_names]
    facts = input_names, output_names, [(number, str(info), str(info.GetShape())) for number, info in inputs + outputs]
    if data is None:
        return facts, []
    runtime = ann.IRuntime(ann.CreationOptions())
    backends = [ann.BackendId("EthosNAcc"), ann.BackendId("CpuAcc"), ann.BackendId("CpuRef")]
    optimized, _ = ann.Optimize(network, backends, runtime.GetDeviceSpec(), ann.OptimizerOptions())
    network_id, _ = runtime.LoadNetwork(optimized)
    tensors = ann.make_output_tensors(outputs)
    runtime.EnqueueWorkload(network_id, ann.make_input_tensors(inputs, [data]), tensors)
    return facts, [array.copy() for array in ann.workload_tensors_to_ndarray(tensors)]


def main(ann, save, *paths):
    """A model runs if its input lies beside it as `.npy`. Arm NN's reference backend takes minutes on large ones."""
    results = {}
    for path in paths:
        data = np.load(f"{path}.npy") if os.path.exists(f"{path}.npy") else None
        results[os.path.basename(path)] = run_model(ann, path, data, save)
    return results
