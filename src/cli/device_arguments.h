#pragma once

#include "cli/arguments.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace planish {

/// `planish device` and its commands.
void add_device_commands(CLI::App& app, Invocation& chosen);

}  // namespace planish
