#pragma once

#include <functional>

#include "base/files.h"

// For files of any size that have to last.

namespace planish {

void for_each_piece(const InputFile& file, const std::function<void(std::string_view)>& take);
void copy_atomically(const Path& from, const Path& to);

/// Brings its list of names to the disk.
void sync_folder(const Path& folder);

/// If it is new, only this user may enter it.
void make_private_folder(const Path& folder);

}  // namespace planish
