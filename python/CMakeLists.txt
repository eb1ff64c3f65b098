find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS bindings/benchmark_model.cpp bindings/core.cpp bindings/graph.cpp bindings/patterns.cpp
                    bindings/tracking.cpp bindings/training.cpp)
target_link_libraries(_core PRIVATE planish::training planish::hub)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
add_dependencies(product _core)

set(package lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/planish)
install(TARGETS _core DESTINATION ${package})
install(DIRECTORY planish/ DESTINATION ${package} PATTERN __pycache__ EXCLUDE)
