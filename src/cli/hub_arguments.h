#pragma once

#include "cli/device_arguments.h"

namespace planish {

/// runs, hub, login, logout, worker, benchmark and jobs.
void add_hub_commands(CLI::App& app, Invocation& chosen);

}  // namespace planish
