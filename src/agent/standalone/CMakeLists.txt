# The agent as one file that needs nothing on a device but glibc. Its libraries are all used as headers.
cmake_minimum_required(VERSION 3.25)
project(PlanishAgent LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET source NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
file(GLOB sources CONFIGURE_DEPENDS ${source}/agent/*.cpp ${source}/device/protocol/*.cpp ${source}/runtime/*.cpp
     ${source}/runtime/*/*.cpp)
foreach(name cache dtype files hash installation parallel process progress signature tensor transpose)
  list(APPEND sources ${source}/base/${name}.cpp)
endforeach()

add_executable(planish-agent ${sources})
include(${source}/../cmake/Embed.cmake)
planish_embed(planish-agent ${source}/runtime/tensorrt/runner.py)
target_include_directories(planish-agent PRIVATE ${source})
target_include_directories(planish-agent SYSTEM PRIVATE ${EIGEN} ${ONNXRUNTIME})
target_compile_definitions(planish-agent PRIVATE NDEBUG FMT_HEADER_ONLY XXH_INLINE_ALL PLANISH_VERSION="${VERSION}")
# The host's other headers must not come before those of the device's C library.
target_compile_options(planish-agent PRIVATE -O1 -ffunction-sections -idirafter ${OTHERS})
# A runtime brings the device's own libstdc++, and must not see this one.
target_link_options(planish-agent PRIVATE -s -pthread -static-libstdc++ -static-libgcc
                    LINKER:--gc-sections,--exclude-libs,ALL)
target_link_libraries(planish-agent PRIVATE ${CMAKE_DL_LIBS})

# conda's compilers add a search path of the machine that builds, which anyone could make on a device.
file(WRITE ${PROJECT_BINARY_DIR}/no_rpath.cmake "file(RPATH_REMOVE FILE planish-agent)")
add_custom_command(TARGET planish-agent POST_BUILD COMMAND ${CMAKE_COMMAND} -P no_rpath.cmake)
