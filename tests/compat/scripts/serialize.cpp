// PyArmNN has no serializer. This gives it Arm NN's, through ctypes.
#include <armnn/INetwork.hpp>
#include <armnnSerializer/ISerializer.hpp>
#include <fstream>

extern "C" int serialize(const armnn::INetwork* network, const char* path) {
    try {
        auto serializer = armnnSerializer::ISerializer::Create();
        serializer->Serialize(*network);
        std::ofstream file(path, std::ios::binary);
        return serializer->SaveSerializedToStream(file);
    } catch (const std::exception&) {
        return 0;
    }
}
