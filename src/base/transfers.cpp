#include "base/transfers.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/on_exit.h"

namespace planish {

void for_each_piece(const InputFile& file, const std::function<void(std::string_view)>& take) {
  constexpr size_t piece_bytes = size_t{1} << 20;
  std::string piece;
  for (size_t offset = 0; offset < file.size(); offset += piece.size()) {
    piece.resize(std::min(piece_bytes, file.size() - offset));
    file.read(offset, std::as_writable_bytes(std::span(piece)));
    take(piece);
  }
}

void copy_atomically(const Path& from, const Path& to) {
  OutputFile copy(to);
  for_each_piece(InputFile(from), [&](std::string_view piece) { copy.write(piece); });
  copy.commit();
}

void sync_folder(const Path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const OnExit close([&] { ::close(descriptor); });
  if (descriptor < 0 || ::fsync(descriptor) != 0) fail_with_errno("write", folder);
}

void make_private_folder(const Path& folder) {
  std::error_code shows_below;
  std::filesystem::create_directories(folder.parent_path(), shows_below);
  if (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) fail_with_errno("make the folder", folder);
}

}  // namespace planish
