#include "device/process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/files.h"

namespace planish {

Process::Process(const std::vector<std::string>& command) : errors_(::memfd_create("errors", MFD_CLOEXEC)) {
  std::array ends{-1, -1};
  int error =
      errors_ < 0 || ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0 ? errno : 0;
  socket_ = ends[0];
  std::vector<char*> words(command.size() + 1);
  for (size_t index = 0; index < command.size(); ++index)
    words[index] = const_cast<char*>(command[index].c_str());
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&files, errors_, STDERR_FILENO);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  if (error == 0) error = ::posix_spawnp(&id_, words[0], &files, &attributes, words.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  ::close(ends[1]);
  if (error == 0) return;
  ::close(socket_);
  ::close(errors_);
  errno = error;
  fail_with_errno("run", command[0]);
}

Process::~Process() {
  end(0);
  ::close(socket_);
  ::close(errors_);
}

bool Process::ends_within(double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (id_ != 0 && ::waitpid(id_, nullptr, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  id_ = 0;
  return true;
}

void Process::end(double seconds) {
  ::shutdown(socket_, SHUT_WR);
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (!ends_within(signal == SIGTERM ? seconds : 3)) ::kill(-id_, signal);
  }
  ends_within(1);
  ::shutdown(socket_, SHUT_RDWR);
}

std::string Process::complaints() const {
  constexpr off_t most_bytes = 8192;
  struct stat status{};
  ::fstat(errors_, &status);
  std::string text(most_bytes, '\0');
  text.resize(std::max<ssize_t>(
      ::pread(errors_, text.data(), text.size(), std::max<off_t>(status.st_size - most_bytes, 0)), 0));
  return text;
}

}  // namespace planish
