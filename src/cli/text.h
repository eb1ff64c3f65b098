#pragma once

#include <vector>

#include "base/json.h"

// What the commands' output is made of.

namespace planish::cli {

using Row = std::vector<std::string>;

/// The first `text_columns` are aligned left, and the others right.
std::string table(const std::vector<Row>& rows, size_t text_columns = 1);

/// Names come from files and from other people, and must not be able to drive the terminal.
std::string printable(std::string text);
std::string text(const Json& json);

double number(const Json& json);
std::string size(const Json& bytes);

/// The runtime and the hardware of a measurement.
std::string place(const Json& device);

}  // namespace planish::cli
