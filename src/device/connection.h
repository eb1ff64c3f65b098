#pragma once

#include <condition_variable>
#include <deque>

#include "base/process.h"
#include "device/transport.h"

namespace planish {

/// A running agent. Several threads may call at once. After a failure of the connection or of the agent,
/// every call throws that same failure.
class Connection {
 public:
  Connection(DeviceSettings device, Progress& progress);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Waits for the answer, and throws it if it is an error. `observer` is called on this thread.
  Message call(Message request, const Observer& observer = {});
  /// For what has no answer. A failure shows in the next call.
  void tell(const Message& message);

 private:
  void receive_all();
  /// Ends the agent, and words the exception that is being handled.
  std::exception_ptr end_after_failure();
  std::optional<Message> next_for(int64_t id);
  void take_event(const Message& event, const Observer& observer);

  DeviceSettings device_;
  Progress& progress_;
  Channel::Seconds longest_silence_;
  Process process_;
  Channel channel_;
  bool has_started_ = false;
  std::atomic<bool> closing_ = false;
  std::mutex mutex_;
  std::condition_variable arrived_;
  int64_t last_id_ = 0;
  std::map<int64_t, std::deque<Message>> inboxes_;
  std::exception_ptr failure_;
  std::thread receiver_;
};

}  // namespace planish
