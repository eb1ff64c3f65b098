find_package(Protobuf CONFIG REQUIRED GLOBAL)
find_package(ONNX CONFIG REQUIRED GLOBAL)

planish_library(graph PUBLIC planish::base PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
