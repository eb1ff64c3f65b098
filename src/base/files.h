#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace planish {

using Path = std::filesystem::path;

/// Throws "cannot <action> '<path>': <the system's words for errno>".
[[noreturn]] void fail_with_errno(std::string_view action, const Path& path);

/// A regular file open for reading. Reads may come from several threads at once.
class InputFile {
 public:
  explicit InputFile(Path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const Path& path() const { return path_; }
  size_t size() const { return size_; }
  int descriptor() const { return descriptor_; }

  /// Fills `into`, or throws because the file ends too soon.
  void read(size_t offset, std::span<std::byte> into) const;

 private:
  Path path_;
  int descriptor_;
  size_t size_ = 0;
};

std::string read_file(const Path& path);

/// A file's bytes, read-only and paged in on demand.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

/// Appears under its name, whole, on commit(); without a commit it leaves nothing behind.
class OutputFile {
 public:
  /// Creates missing parent folders. Refuses to replace anything but a regular file.
  explicit OutputFile(Path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  size_t size() const { return size_; }

  /// Brings the bytes to the disk, where a lack of space shows at the latest. commit() does it too.
  void flush();
  void commit();

 private:
  Path path_;
  Path destination_;
  Path temporary_;
  int descriptor_ = -1;
  size_t size_ = 0;
};

/// Writes a whole file atomically.
void write_file(const Path& path, std::string_view contents);
void write_file(const Path& path, std::span<const std::byte> contents);

/// Throws if writing `output` would replace one of `inputs`, under any spelling or through a link.
void refuse_to_overwrite(const Path& output, const std::vector<Path>& inputs);

/// Throws if OutputFile would refuse `path`, so that a long job can fail at its start. Changes nothing.
void require_writable(const Path& path);

/// A private folder that is removed with its contents.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const Path& parent = std::filesystem::temp_directory_path(),
                           std::string_view prefix = "planish-");
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace planish
