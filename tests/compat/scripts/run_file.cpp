// Runs a .armnn file on the real Arm NN, whose Python module has no deserializer.
// run_file FILE INPUTS OUTPUTS reads the tensors FILE.in0, FILE.in1... and writes FILE.out0, FILE.out1...
#include <armnn/ArmNN.hpp>
#include <armnnDeserializer/IDeserializer.hpp>
#include <fstream>
#include <list>

int main(int, char** arguments) {
    const std::string path = arguments[1];
    std::ifstream file(path, std::ios::binary);
    auto network = armnnDeserializer::IDeserializer::Create()->CreateNetworkFromBinary(file);
    auto runtime = armnn::IRuntime::Create(armnn::IRuntime::CreationOptions());
    armnn::NetworkId id;
    auto optimized = armnn::Optimize(*network, {armnn::Compute::CpuRef}, runtime->GetDeviceSpec());
    if (runtime->LoadNetwork(id, std::move(optimized)) != armnn::Status::Success) return 1;

    std::list<std::vector<char>> memory;
    armnn::InputTensors inputs;
    for (int i = 0; i < std::stoi(arguments[2]); ++i) {
        armnn::TensorInfo info;
        try {
            info = runtime->GetInputTensorInfo(id, i);
        } catch (const armnn::InvalidArgumentException&) {
            continue;  // Optimize drops an input that nothing reads
        }
        char* data = memory.emplace_back(info.GetNumBytes()).data();
        std::ifstream(path + ".in" + std::to_string(i), std::ios::binary).read(data, info.GetNumBytes());
        inputs.emplace_back(i, armnn::ConstTensor(info, data));
    }
    armnn::OutputTensors outputs;
    for (int i = 0; i < std::stoi(arguments[3]); ++i) {
        const auto info = runtime->GetOutputTensorInfo(id, i);
        outputs.emplace_back(i, armnn::Tensor(info, memory.emplace_back(info.GetNumBytes()).data()));
    }
    if (runtime->EnqueueWorkload(id, inputs, outputs) != armnn::Status::Success) return 1;
    for (const auto& [i, tensor] : outputs) {
        std::ofstream(path + ".out" + std::to_string(i), std::ios::binary)
            .write(static_cast<const char*>(tensor.GetMemoryArea()), tensor.GetNumBytes());
    }
}
