find_package(fmt CONFIG REQUIRED GLOBAL)
find_package(nlohmann_json CONFIG REQUIRED GLOBAL)
find_package(Threads REQUIRED GLOBAL)
find_package(Taskflow CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED GLOBAL)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

planish_library(base
  PUBLIC Threads::Threads fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE Taskflow::Taskflow Eigen3::Eigen PkgConfig::xxhash)
set_source_files_properties(installation.cpp PROPERTIES COMPILE_DEFINITIONS PLANISH_VERSION="${PROJECT_VERSION}")
