#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace planish {

/// A program whose standard input and output are one socket. It has a session of its own, so the terminal's
/// Ctrl-C does not reach it, and it cannot ask the user anything.
class Process {
 public:
  explicit Process(const std::vector<std::string>& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  int socket() const { return socket_; }

  /// Closes its input, which also ends any transfer on the socket. If it has not ended after `seconds`, it is
  /// terminated, and at last killed.
  void end(double seconds);

  /// The end of what it wrote to standard error.
  std::string complaints() const;

 private:
  bool ends_within(double seconds);

  pid_t id_ = 0;
  int socket_ = -1;
  int errors_;
};

}  // namespace planish
