#include "device/protocol/lock.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/files.h"

namespace planish {
namespace {

int open_shared(const Path& path) {
  constexpr int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  // In a sticky folder, Linux refuses O_CREAT on another user's file.
  int descriptor = ::open(path.c_str(), flags | O_CREAT | O_EXCL, 0666);
  if (descriptor >= 0) ::fchmod(descriptor, 0666);
  if (descriptor < 0 && errno == EEXIST) descriptor = ::open(path.c_str(), flags);
  if (descriptor < 0) fail_with_errno("open the lock, which PLANISH_LOCK can move,", path);
  // Anyone may have put a link to a file of this user there.
  if (struct stat status{};
      ::fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink > 1) {
    ::close(descriptor);
    fail("the lock '{}' is no plain file; remove it, or set PLANISH_LOCK", path.string());
  }
  return descriptor;
}

// Anyone may have written it, and it goes to a terminal.
std::string holder_of(int descriptor) {
  std::string text(200, '\0');
  text.resize(std::max<ssize_t>(::pread(descriptor, text.data(), text.size(), 0), 0));
  std::erase_if(text, [](unsigned char c) { return c < ' ' || c > '~'; });
  return text;
}

}  // namespace

std::string this_holder() {
  utsname system{};
  ::uname(&system);
  passwd entry{};
  passwd* user = nullptr;
  std::array<char, 4096> texts{};
  ::getpwuid_r(::getuid(), &entry, texts.data(), texts.size(), &user);
  return fmt::format("{}@{} (process {})", user ? user->pw_name : "someone", system.nodename, ::getpid());
}

MachineLock::MachineLock(const std::string& holder, Progress& progress, const std::string& attached) {
  const char* chosen = std::getenv("PLANISH_LOCK");
  Path path = chosen && *chosen ? chosen : "/tmp/planish-device.lock";
  if (!attached.empty()) path += "." + attached;
  descriptor_ = open_shared(path);
  try {
    for (std::string told; ::flock(descriptor_, LOCK_EX | LOCK_NB) != 0;) {
      if (errno != EWOULDBLOCK) fail_with_errno("lock", path);
      if (const std::string other = holder_of(descriptor_);
          !other.empty() && other != std::exchange(told, other))
        progress.note("waiting for the device, which is held by " + other);
      progress.throw_if_cancelled();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  } catch (...) {
    ::close(descriptor_);
    throw;
  }
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  const std::string text = fmt::format("{} since {:%H:%M:%S} UTC\n", holder, now);
  // On a full disk the lock still holds, without a name.
  if (::ftruncate(descriptor_, 0) == 0) std::ignore = ::pwrite(descriptor_, text.data(), text.size(), 0);
}

MachineLock::~MachineLock() {
  // A forked child may share the descriptor, so closing it would not be enough.
  ::flock(descriptor_, LOCK_UN);
  ::close(descriptor_);
}

}  // namespace planish
