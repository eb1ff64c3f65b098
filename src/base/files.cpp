#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>

#include "base/error.h"

namespace planish {

namespace fs = std::filesystem;

void fail_with_errno(std::string_view action, const Path& path) {
  fail("cannot {} '{}': {}", action, path.string(), std::generic_category().message(errno));
}

// O_NONBLOCK keeps a named pipe from holding up the refusal below.
InputFile::InputFile(Path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_with_errno("read", path_);
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail("cannot read '{}': it is {}", path_.string(),
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(size_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("read", path_);
    if (count == 0) fail("'{}' is cut short: it ends at byte {}", path_.string(), size_);
    offset += count;
    into = into.subspan(count);
  }
}

std::string read_file(const Path& path) {
  const InputFile file(path);
  std::string contents(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(contents)));
  return contents;
}

MappedFile::MappedFile(const Path& path) {
  const InputFile file(path);
  if (file.size() == 0) return;
  const void* start = ::mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) fail_with_errno("read", path);
  bytes_ = {static_cast<const std::byte*>(start), file.size()};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

OutputFile::OutputFile(Path path) : path_(std::move(path)) {
  std::error_code error;
  // Through a link, the file that it points to is the one to replace.
  destination_ = fs::weakly_canonical(fs::absolute(path_), error);
  if (!error) fs::create_directories(destination_.parent_path(), error);
  if (error) fail("cannot write '{}': {}", path_.string(), error.message());
  const fs::file_status existing = fs::status(destination_, error);
  if (!destination_.has_filename() || (fs::exists(existing) && !fs::is_regular_file(existing))) {
    fail("cannot write '{}': it is not a regular file", path_.string());
  }
  temporary_ = destination_.parent_path() / fmt::format(".planish-{:08x}.part", std::random_device()());
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with_errno("write", path_);
  if (fs::exists(existing)) fs::permissions(temporary_, existing.permissions(), error);
}

OutputFile::~OutputFile() {
  ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("write", path_);
    bytes = bytes.subspan(count);
  }
}

void OutputFile::flush() {
  if (::fdatasync(descriptor_) != 0) fail_with_errno("write", path_);
}

void OutputFile::commit() {
  flush();
  if (::rename(temporary_.c_str(), destination_.c_str()) != 0) fail_with_errno("write", path_);
  temporary_.clear();
}

void write_file(const Path& path, std::string_view contents) {
  write_file(path, std::as_bytes(std::span(contents)));
}

void write_file(const Path& path, std::span<const std::byte> contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

void refuse_to_overwrite(const Path& output, const std::vector<Path>& inputs) {
  std::error_code missing;
  // A path such as new/../model.onnx comes to exist once its folders are made.
  const Path destination = fs::weakly_canonical(output, missing);
  if (!fs::exists(destination, missing)) return;
  for (const Path& input : inputs) {
    if (fs::equivalent(destination, input, missing)) {
      fail("writing '{}' would overwrite the input '{}': choose another output", output.string(),
           input.string());
    }
  }
}

void require_writable(const Path& path) {
  std::error_code missing;
  Path existing = fs::absolute(path);
  while (!fs::exists(existing, missing)) existing = existing.parent_path();
  if (existing == fs::absolute(path)) {
    const OutputFile trial(path);
  } else if (::access((existing / ".").c_str(), W_OK) != 0) {
    fail_with_errno("write", path);
  }
}

TemporaryFolder::TemporaryFolder(const Path& parent, std::string_view prefix) {
  std::string name = (parent / prefix).string() + "XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) fail_with_errno("write in", parent);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace planish
