#include "data/folder.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/image/image.h"
#include "data/text.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

// What systems and tools leave in folders, often with thumbnails inside.
bool is_stray(const std::string& name) {
  constexpr auto strays = std::to_array<std::string_view>(
      {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"});
  return name.starts_with('.') || std::ranges::count(strays, name) > 0;
}

std::vector<fs::directory_entry> sorted_entries(const Path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error); !error && next != fs::end(next); next.increment(error)) {
    if (!is_stray(next->path().filename().string())) entries.push_back(*next);
  }
  if (error) fail("cannot read '{}': {}", folder.string(), error.message());
  std::ranges::sort(entries, {},
                    [](const fs::directory_entry& entry) -> auto& { return entry.path().native(); });
  return entries;
}

void add_file(const fs::directory_entry& entry, int64_t subfolder, FolderContents& contents) {
  const Path& path = entry.path();
  const std::string extension = lower_extension(path);
  std::error_code error;
  if (extension == ".npz") {
    contents.npz_files.push_back(path);
  } else if (extension == ".npy") {
    contents.npy_files.push_back(path);
  } else if (has_image_extension(path) || (entry.is_regular_file(error) && has_image_content(path))) {
    // The usual names are taken on trust, so that a few samples of a huge folder come quickly.
    if (extension != ".jpg" && extension != ".jpeg" && extension != ".png") check_image_format(path);
    contents.images.push_back({path, subfolder});
  } else if (entry.is_symlink(error) && !entry.exists(error)) {
    fail("cannot read '{}': it is a link that leads nowhere", path.string());
  }
}

void scan(const Path& folder, int64_t subfolder, std::vector<Path>& ancestors, FolderContents& contents) {
  ancestors.push_back(folder);
  for (const fs::directory_entry& entry : sorted_entries(folder)) {
    std::error_code error;
    if (!entry.is_directory(error)) {
      add_file(entry, subfolder, contents);
      continue;
    }
    const auto is_target = [&](const Path& ancestor) { return fs::equivalent(ancestor, entry, error); };
    if (std::ranges::any_of(ancestors, is_target)) continue;
    if (subfolder < 0) contents.subfolders.push_back(entry.path().filename().string());
    scan(entry, subfolder < 0 ? std::ssize(contents.subfolders) - 1 : subfolder, ancestors, contents);
  }
  ancestors.pop_back();
}

}  // namespace

FolderContents scan_folder(const Path& folder) {
  FolderContents contents;
  std::vector<Path> ancestors;
  scan(folder, -1, ancestors, contents);
  return contents;
}

}  // namespace planish
