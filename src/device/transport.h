#pragma once

#include "base/progress.h"
#include "device/protocol/channel.h"
#include "device/settings.h"

namespace planish {

/// The command that gives a shell on the device.
std::vector<std::string> shell_command(const DeviceSettings& device);

/// Has that shell replace itself by the agent, which is copied over if the device lacks it.
void start_agent(const DeviceSettings& device, Channel& channel, Progress& progress);

/// Why the command ended, from what it wrote to standard error; empty if that says nothing.
std::string explain_end(const DeviceSettings& device, const std::string& complaints);

}  // namespace planish
