# Headers only: the library itself is loaded at run time.
find_path(ONNXRUNTIME_HEADERS onnxruntime_c_api.h REQUIRED PATH_SUFFIXES onnxruntime/core/session onnxruntime)

find_path(FLATBUFFERS_HEADERS flatbuffers/flatbuffers.h REQUIRED)

planish_library(runtime PUBLIC planish::base PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(planish_runtime SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS} ${FLATBUFFERS_HEADERS})
planish_embed(planish_runtime tensorrt/runner.py)
