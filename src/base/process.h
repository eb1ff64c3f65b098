#pragma once

#include <sys/types.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace planish {

/// A program whose standard input and output are one socket.
class Process {
 public:
  enum class Session {
    own,     ///< The terminal's Ctrl-C does not reach it, and it cannot ask the user anything.
    shared,  ///< What ends this process's group ends it too.
  };

  struct Result {
    /// As waitpid gives it.
    int status = 0;
    std::string output;
    std::string errors;

    /// "ended with status 1", "crashed (Segmentation fault)"
    std::string ending() const;
  };

  explicit Process(const std::vector<std::string>& command, Session session = Session::own);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  int socket() const { return socket_; }

  /// Each moves all the bytes, or returns false because the program has ended.
  bool write(std::span<const std::byte> bytes) const;
  bool read(std::span<std::byte> into) const;

  /// Closes its input, and waits for its end. `meanwhile` is called often, and may throw.
  Result finish(const std::function<void()>& meanwhile);

  /// Closes its input, which also ends any transfer on the socket. If it has not ended after `seconds`, it is
  /// terminated, and at last killed.
  void end(double seconds);

  /// Asks it to end, and does not wait.
  void terminate() const;

  /// The end of what it wrote to standard error.
  std::string complaints(size_t most_bytes = 8192) const;

 private:
  bool ends_within(double seconds);

  Session session_;
  pid_t id_ = 0;
  int status_ = 0;
  int socket_ = -1;
  int errors_;
};

}  // namespace planish
