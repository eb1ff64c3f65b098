#pragma once

#include "base/files.h"

// Runtimes come as Python packages, whose libraries Planish loads without Python.

namespace planish {

/// The folders that the package may have, the likeliest first.
std::vector<Path> python_packages(const std::string& name);

/// For one that is not where pip installs by default. Has no effect once its library is loaded.
void set_python_package(const std::string& name, const Path& folder);

/// The interpreter that has Planish's package: $PLANISH_PYTHON, or the one that set_python named, or that of
/// the installation.
std::string python_program();
void set_python(const std::string& program);

/// In descending order, and none if there is no such folder.
std::vector<Path> entries_starting_with(const Path& folder, std::string_view start);

}  // namespace planish
