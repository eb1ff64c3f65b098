#include "base/process.h"

#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/files.h"

namespace planish {

Process::Process(const std::vector<std::string>& command, Session session)
    : session_(session), errors_(::memfd_create("errors", MFD_CLOEXEC)) {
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
  if (session == Session::own) ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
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
  while (id_ != 0 && ::waitpid(id_, &status_, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  id_ = 0;
  return true;
}

void Process::end(double seconds) {
  ::shutdown(socket_, SHUT_WR);
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (!ends_within(signal == SIGTERM ? seconds : 3)) ::kill(session_ == Session::own ? -id_ : id_, signal);
  }
  ends_within(1);
  ::shutdown(socket_, SHUT_RDWR);
}

void Process::terminate() const {
  if (id_ != 0) ::kill(id_, SIGTERM);
}

bool Process::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

bool Process::read(std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = ::read(socket_, into.data(), into.size());
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    into = into.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

Process::Result Process::finish(const std::function<void()>& meanwhile) {
  constexpr int poll_ms = 100;
  ::shutdown(socket_, SHUT_WR);
  std::string output;
  std::array<char, 65536> piece{};
  for (pollfd readable{socket_, POLLIN};; meanwhile()) {
    if (::poll(&readable, 1, poll_ms) <= 0) continue;
    const ssize_t count = ::read(socket_, piece.data(), piece.size());
    if (count <= 0) break;
    output.append(piece.data(), count);
  }
  while (!ends_within(poll_ms / 1000.0)) meanwhile();
  return {status_, std::move(output), complaints(SIZE_MAX)};
}

std::string Process::Result::ending() const {
  if (!WIFSIGNALED(status)) return fmt::format("ended with status {}", WEXITSTATUS(status));
  return WTERMSIG(status) == SIGKILL ? "was killed, as happens when memory runs out"
                                     : fmt::format("crashed ({})", ::strsignal(WTERMSIG(status)));
}

std::string Process::complaints(size_t most_bytes) const {
  struct stat status{};
  ::fstat(errors_, &status);
  std::string text(std::min<size_t>(status.st_size, most_bytes), '\0');
  text.resize(
      std::max<ssize_t>(::pread(errors_, text.data(), text.size(), status.st_size - std::ssize(text)), 0));
  return text;
}

}  // namespace planish
