#include "base/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "base/error.h"

// Only one name can change atomically. So each file first becomes a link to WORK/current/NAME, where
// `current` leads to the old files. Turning `current` to the new files switches them all, and the links
// become files again.

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view work_name = ".planish-result";

void replace_with_link(const Path& name, const Path& target, const Path& work) {
  fs::create_symlink(target, work / "link");
  fs::rename(work / "link", name);
}

// False if the file system has no links, in which case nothing visible has changed.
bool keep_old_files(const Path& folder, const Path& work, const std::vector<std::string>& names) {
  std::error_code error;
  fs::create_directory(work / "old");
  fs::create_directory_symlink("old", work / "current", error);
  for (const std::string& name : names) {
    if (!error && fs::exists(folder / name))
      fs::create_hard_link(fs::canonical(folder / name), work / "old" / name, error);
  }
  return !error;
}

}  // namespace

OutputFolder::OutputFolder(Path path) : path_(std::move(path)) {
  std::error_code error;
  for (Path folder = fs::absolute(path_).lexically_normal(); !fs::exists(folder, error);
       folder = folder.parent_path()) {
    created_ = folder;
  }
  fs::create_directories(path_, error);
  if (error) fail("cannot write in '{}': {}", path_.string(), error.message());
  if (::access(path_.c_str(), W_OK) != 0) fail_with_errno("write in", path_);
  lock_ = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock_ < 0) fail_with_errno("write in", path_);
  if (::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::close(lock_);
    fail("another job is writing in '{}'", path_.string());
  }
  settle();
}

OutputFolder::~OutputFolder() {
  ::close(lock_);
  if (!created_) return;
  // rmdir leaves any folder that has something in it.
  for (Path folder = fs::absolute(path_).lexically_normal(); folder != created_->parent_path();
       folder = folder.parent_path()) {
    ::rmdir(folder.c_str());
  }
}

// Turns the links of a switch into files, wherever it stopped, and removes its work folder.
void OutputFolder::settle() const {
  const Path work = path_ / work_name;
  if (!fs::exists(work)) return;
  std::vector<Path> links;
  for (const auto& entry : fs::directory_iterator(path_)) {
    if (entry.is_symlink() && *fs::read_symlink(entry).begin() == work_name) links.push_back(entry.path());
  }
  for (const Path& link : links) {
    if (fs::exists(link)) {
      fs::rename(work / "current" / link.filename(), link);
    } else {
      fs::remove(link);
    }
  }
  fs::remove_all(work);
}

void OutputFolder::switch_to(const Path& work, const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    if (fs::is_directory(path_ / name)) fail("cannot write '{}': it is a folder", (path_ / name).string());
  }
  if (!keep_old_files(path_, work, names)) {
    for (const std::string& name : names) {
      if (fs::exists(work / "new" / name)) {
        fs::rename(work / "new" / name, path_ / name);
      } else {
        fs::remove(path_ / name);
      }
    }
    return;
  }
  for (const std::string& name : names)
    replace_with_link(path_ / name, Path(work_name) / "current" / name, work);
  replace_with_link(work / "current", "new", work);
}

void OutputFolder::commit(const std::function<void(const Path&)>& write,
                          const std::vector<std::string>& obsolete) {
  const Path work = path_ / work_name;
  const Path staging = work / "new";
  std::string failure;
  try {
    fs::create_directories(staging);
    write(staging);
    std::set<std::string> names(obsolete.begin(), obsolete.end());
    for (const auto& entry : fs::directory_iterator(staging)) names.insert(entry.path().filename());
    switch_to(work, {names.begin(), names.end()});
  } catch (const fs::filesystem_error& error) {
    failure = fmt::format("cannot write in '{}': {}", path_.string(), error.code().message());
  } catch (const Error& error) {
    failure = error.what();
    const std::string hidden = (Path(work_name) / "new" / "").string();
    if (const size_t at = failure.find(hidden); at != std::string::npos) failure.erase(at, hidden.size());
  } catch (...) {
    settle();
    throw;
  }
  settle();
  if (!failure.empty()) throw Error(failure);
  created_.reset();
}

}  // namespace planish
