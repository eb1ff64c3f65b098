cmake_minimum_required(VERSION 3.25)
project(Planish VERSION 0.1.0 LANGUAGES CXX)

option(PLANISH_TESTS "Build the C++ tests" OFF)
option(PLANISH_PYTHON "Build the Python extension" ON)
option(PLANISH_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_INSTALL_MESSAGE NEVER)

# No contraction into FMA: scales must not depend on the processor that computed them.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off
                    -fno-semantic-interposition)
add_link_options(LINKER:--as-needed)
if(PLANISH_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  # Keeps Abseil's hash tables laid out as in the prebuilt protobuf.
  add_compile_definitions(NDEBUG_SANITIZER)
endif()

# What users run, without the tests.
add_custom_target(product)

find_package(PkgConfig REQUIRED)
include(cmake/Layers.cmake)
include(cmake/Embed.cmake)

# A folder may use those before it, never those after it.
set(PLANISH_LAYERS base runtime http tracking device agent data metrics graph hardware rewrite patterns quant recovery targets deploy training hub cli)
foreach(layer IN LISTS PLANISH_LAYERS)
  add_subdirectory(src/${layer})
endforeach()

if(PLANISH_PYTHON)
  add_subdirectory(python)
endif()
if(PLANISH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
