#pragma once

#include "base/progress.h"

namespace planish {

/// Takes the jobs of one board from the hub that the user is logged in to, and runs them on `device`, until
/// `progress` is cancelled. Without a name, the board is that of the key, or else is named as the device.
void work(const std::string& device, std::string board, Progress& progress);

}  // namespace planish
