#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>

namespace planish {

/// A failure that the user can act on. The message is one sentence or two, and names the file or tensor.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Options that contradict each other or cannot be parsed.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// The user asked to stop. Not an Error, so that code which adds context to errors lets it pass.
class Cancelled : public std::exception {
 public:
  const char* what() const noexcept override { return "cancelled"; }
};

/// A Progress::Deadline has passed. Not an Error, for the same reason.
class OutOfTime : public std::exception {
 public:
  const char* what() const noexcept override { return "out of time"; }
};

template <typename Kind = Error, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace planish
