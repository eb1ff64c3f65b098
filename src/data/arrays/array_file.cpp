#include "data/arrays/array_file.h"

#include <zip.h>

#include <mutex>

#include "base/error.h"
#include "data/text.h"

namespace planish {

struct ArrayFile::Archive {
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip{nullptr, zip_discard};
  std::mutex mutex;  // The members share one position in the file.
};

namespace {

bool is_zip(std::string_view head) { return head.starts_with("PK\3\4") || head.starts_with("PK\5\6"); }

std::string head_of(const Path& path) { return first_bytes(InputFile(path), npy_magic.size()); }

class FileBytes : public Bytes {
 public:
  explicit FileBytes(const Path& path) : file_(path) {}

  size_t size() const override { return file_.size(); }
  void read(size_t offset, std::span<std::byte> into) const override { file_.read(offset, into); }

 private:
  InputFile file_;
};

class MemberBytes : public Bytes {
 public:
  MemberBytes(std::shared_ptr<ArrayFile::Archive> archive, uint64_t member, std::string source)
      : archive_(std::move(archive)), member_(member), source_(std::move(source)) {
    zip_stat_t status;
    if (zip_stat_index(zip(), member_, 0, &status) != 0) refuse(zip_strerror(zip()));
    size_ = status.size;
    compressed_ = status.comp_method != ZIP_CM_STORE;
    rewind();
  }

  size_t size() const override { return size_; }
  bool sequential() const override { return compressed_; }

  void read(size_t offset, std::span<std::byte> into) const override {
    const std::scoped_lock lock(archive_->mutex);
    if (compressed_) {
      if (offset < position_) rewind();
      skip_to(offset);
    } else if (offset != position_) {
      if (zip_fseek(file_.get(), static_cast<zip_int64_t>(offset), SEEK_SET) != 0) {
        refuse(zip_file_strerror(file_.get()));
      }
      position_ = offset;
      jumped_ = true;
    }
    take(into);
  }

  // libzip compares the checksum when a read meets the end, if it has seen every byte.
  void verify() const override {
    const std::scoped_lock lock(archive_->mutex);
    if (jumped_) rewind();
    skip_to(size_);
    std::byte beyond{};
    if (zip_fread(file_.get(), &beyond, 1) != 0) refuse("its checksum or its size is wrong");
  }

 private:
  zip_t* zip() const { return archive_->zip.get(); }

  [[noreturn]] void refuse(std::string_view cause) const { fail("cannot read {}: {}", source_, cause); }

  void rewind() const {
    file_.reset(zip_fopen_index(zip(), member_, 0));
    if (!file_) refuse(zip_strerror(zip()));
    position_ = 0;
    jumped_ = false;
  }

  void take(std::span<std::byte> into) const {
    while (!into.empty()) {
      const zip_int64_t count = zip_fread(file_.get(), into.data(), into.size());
      if (count <= 0) refuse(count < 0 ? zip_file_strerror(file_.get()) : "it is cut short");
      position_ += count;
      into = into.subspan(count);
    }
  }

  void skip_to(size_t offset) const {
    std::vector<std::byte> unused(std::min(offset - position_, size_t{1} << 18));
    while (position_ < offset) take(std::span(unused).first(std::min(unused.size(), offset - position_)));
  }

  std::shared_ptr<ArrayFile::Archive> archive_;
  uint64_t member_;
  std::string source_;
  size_t size_ = 0;
  bool compressed_ = false;
  mutable std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_{nullptr, zip_fclose};
  mutable size_t position_ = 0;
  mutable bool jumped_ = false;
};

}  // namespace

bool has_array_content(const Path& path) {
  const std::string head = head_of(path);
  return head == npy_magic || is_zip(head);
}

ArrayFile::ArrayFile(const Path& path) : path_(path) {
  if (!is_zip(head_of(path))) {
    names_ = {""};
    return;
  }
  archive_ = std::make_shared<Archive>();
  int error = 0;
  archive_->zip.reset(zip_open(path.c_str(), ZIP_RDONLY, &error));
  if (!archive_->zip) fail("cannot read '{}': the archive is damaged or cut short", path.string());
  const zip_int64_t count = zip_get_num_entries(archive_->zip.get(), 0);
  for (zip_int64_t member = 0; member < count; ++member) {
    const char* raw = zip_get_name(archive_->zip.get(), member, 0);
    const std::string_view name = raw != nullptr ? raw : "";
    if (!name.ends_with(".npy")) continue;
    names_.emplace_back(name.substr(0, name.size() - 4));
    members_.push_back(member);
  }
  if (names_.empty()) {
    fail("'{}' is an archive without NumPy arrays: unpack images, and save a spreadsheet as CSV",
         path.string());
  }
}

StoredArray ArrayFile::open(size_t index) const {
  if (!archive_) return {std::make_shared<FileBytes>(path_), fmt::format("'{}'", path_.string())};
  const std::string source = fmt::format("array '{}' in '{}'", names_[index], path_.string());
  return {std::make_shared<MemberBytes>(archive_, members_[index], source), source};
}

}  // namespace planish
