#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "base/tensor.h"

namespace planish {

/// Starts each line that the device says before the first message. All other lines are banners.
inline constexpr std::string_view greeting_mark = "planish-says:";
/// Starts the line on standard error that says why the agent ended.
inline constexpr std::string_view last_words_mark = "planish-agent: ";

struct Message {
  Json head;
  std::vector<Tensor> tensors;
};

/// The other side has gone.
class Closed : public Error {
 public:
  Closed() : Error("the connection is closed") {}
};

/// Messages between Planish and its agent, which always come from the same build.
class Channel {
 public:
  using Seconds = std::chrono::duration<double>;
  /// Called often during a transfer, with the time since the last byte. What it throws ends the transfer.
  using Patience = std::function<void(Seconds silence)>;

  Channel(int input, int output) : input_(input), output_(output) {}

  /// From any thread.
  void send(const Message& message);
  /// From one thread.
  Message receive(const Patience& patience) const;

  /// From now on, tells the other side every second that this one is alive.
  void start_heartbeat();

  // For the text before the first message.
  void write(std::span<const std::byte> bytes, const Patience& patience = {}) const;
  void read(std::span<std::byte> into, const Patience& patience) const;

 private:
  int input_;
  int output_;
  std::mutex sending_;
  std::jthread heartbeat_;
};

}  // namespace planish
