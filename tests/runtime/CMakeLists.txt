find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX REQUIRED)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH onnxruntime_folder)

planish_test(runtime planish::runtime ONNX::onnx protobuf::libprotobuf)
set_target_properties(runtime_test PROPERTIES BUILD_RPATH ${onnxruntime_folder})
set_source_files_properties(benchmark_test.cpp trtexec_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS PLANISH_SHARED="${PROJECT_SOURCE_DIR}/../shared")
