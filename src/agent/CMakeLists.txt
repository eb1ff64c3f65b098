# Only linted here. What users get is built by standalone/, once for each architecture.
add_library(planish_agent OBJECT EXCLUDE_FROM_ALL main.cpp server.cpp store.cpp)
target_link_libraries(planish_agent PRIVATE planish::device)

include(ExternalProject)
get_target_property(eigen_headers Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(other_headers fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
foreach(architecture x86_64 aarch64)
  find_program(PLANISH_CXX_${architecture} NAMES ${architecture}-conda-linux-gnu-g++ ${architecture}-linux-gnu-g++)
  if(NOT PLANISH_CXX_${architecture})
    message(WARNING "There is no compiler for ${architecture}, so such devices will not work")
    continue()
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${architecture})
  ExternalProject_Add(agent-${architecture}
    SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/standalone
    BINARY_DIR ${folder}
    CMAKE_ARGS --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=${architecture}
      -DCMAKE_CXX_COMPILER=${PLANISH_CXX_${architecture}} -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}
      -DVERSION=${PROJECT_VERSION} -DEIGEN=${eigen_headers} -DONNXRUNTIME=${ONNXRUNTIME_HEADERS} -DOTHERS=${other_headers}
    INSTALL_COMMAND ""
    BUILD_ALWAYS ON
    USES_TERMINAL_BUILD ON)
  add_dependencies(product agent-${architecture})
  install(PROGRAMS ${folder}/planish-agent DESTINATION libexec/planish/${architecture})
endforeach()
