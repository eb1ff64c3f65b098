#pragma once

#include <utility>

namespace planish {

/// Calls a function when its scope ends, however that happens.
template <typename Call>
class OnExit {
 public:
  explicit OnExit(Call call) : call_(std::move(call)) {}
  OnExit(const OnExit&) = delete;
  OnExit& operator=(const OnExit&) = delete;
  ~OnExit() { call_(); }

 private:
  Call call_;
};

}  // namespace planish
