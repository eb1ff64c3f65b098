#include "device/connection.h"

#include <sys/socket.h>

#include <utility>

#include "base/on_exit.h"

namespace planish {
namespace {

// Time for the agent to remove its folder, and for its last words to arrive.
constexpr double farewell_seconds = 3;

}  // namespace

Connection::Connection(DeviceSettings device, Progress& progress)
    : device_(std::move(device)),
      progress_(progress),
      // On one machine, the end of a process always closes its socket, and Ctrl-Z need not end the job.
      longest_silence_(device_.longest_silence > 0   ? device_.longest_silence
                       : device_.scheme() == "local" ? 1e9
                                                     : std::clamp(device_.timeout, 3.0, 60.0)),
      process_(shell_command(device_)),
      channel_(process_.socket(), process_.socket()) {
  try {
    start_agent(device_, channel_, progress);
  } catch (const Error&) {
    std::rethrow_exception(end_after_failure());
  }
  has_started_ = true;
  channel_.start_heartbeat();
  receiver_ = std::thread(&Connection::receive_all, this);
  tell({{{"do", "configure"},
         {"timeout", device_.timeout},
         {"longest_silence", longest_silence_.count()},
         {"cache_bytes", static_cast<size_t>(device_.cache_mb * 1e6)}}});
}

Connection::~Connection() {
  closing_ = true;
  ::shutdown(process_.socket(), SHUT_WR);
  receiver_.join();
}

std::exception_ptr Connection::end_after_failure() {
  process_.end(farewell_seconds);
  std::string reason;
  try {
    throw;
  } catch (const Cancelled&) {
    return std::current_exception();
  } catch (const Closed&) {
    const std::string complaints = process_.complaints();
    reason = explain_end(device_, complaints);
    // By now, all else that was printed is old news: banners, or a runtime's warnings.
    if (has_started_ && complaints.find(last_words_mark) == std::string::npos)
      reason =
          fmt::format("the connection was lost{}{}", reason.empty() ? "" : "; its last output was: ", reason);
  } catch (const std::exception& error) {
    reason = error.what();
  }
  return std::make_exception_ptr(Error(fmt::format(
      "device '{}': {}", device_.name, reason.empty() ? "the connection closed at once" : reason)));
}

void Connection::receive_all() {
  const auto patience = [&](Channel::Seconds silence) {
    if (closing_ || progress_.is_cancelled()) throw Cancelled();
    if (silence > longest_silence_)
      fail("the connection was lost: nothing came for {:g} s", longest_silence_.count());
  };
  try {
    for (;;) {
      Message message = channel_.receive(patience);
      const std::scoped_lock lock(mutex_);
      if (const auto inbox = inboxes_.find(message.head.at("id")); inbox != inboxes_.end())
        inbox->second.push_back(std::move(message));
      arrived_.notify_all();
    }
  } catch (...) {
    const std::exception_ptr failure = end_after_failure();
    const std::scoped_lock lock(mutex_);
    failure_ = failure;
    arrived_.notify_all();
  }
}

void Connection::tell(const Message& message) {
  try {
    channel_.send(message);
  } catch (const Closed&) {  // NOLINT(bugprone-empty-catch): the receiver finds out why
  }
}

std::optional<Message> Connection::next_for(int64_t id) {
  std::unique_lock lock(mutex_);
  std::deque<Message>& inbox = inboxes_.at(id);
  if (!arrived_.wait_for(lock, std::chrono::milliseconds(100), [&] { return failure_ || !inbox.empty(); }))
    return std::nullopt;
  if (inbox.empty()) std::rethrow_exception(failure_);
  Message message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

void Connection::take_event(const Message& event, const Observer& observer) {
  const Json& head = event.head;
  if (head["event"] == "begin") progress_.begin(head.at("stage").get<std::string>(), head.at("total"));
  if (head["event"] == "advance") progress_.advance();
  if (head["event"] == "note") progress_.note(head.at("text").get<std::string>());
  if (head["event"] == "observed")
    observer(head.at("slot"), event.tensors.at(0).shape(), event.tensors[0].values<float>());
}

Message Connection::call(Message request, const Observer& observer) {
  std::unique_lock lock(mutex_);
  const int64_t id = ++last_id_;
  inboxes_[id];
  lock.unlock();
  const OnExit leave([&] {
    lock.lock();
    inboxes_.erase(id);
  });
  request.head["id"] = id;
  tell(request);

  for (bool is_late = false;;) {
    std::optional<Message> reply = next_for(id);
    if (reply && !reply->head.contains("event")) {
      if (reply->head.contains("cancelled")) throw OutOfTime();
      if (!reply->head.contains("error")) return std::move(*reply);
      const std::string error = reply->head["error"];
      const std::string place = device_.name == "local" ? "" : fmt::format("device '{}': ", device_.name);
      if (reply->head.value("is_usage", false)) throw UsageError(place + error);
      throw Error(place + error);
    }
    try {
      if (reply) take_event(*reply, observer);
      progress_.throw_if_cancelled();
    } catch (const OutOfTime&) {
      // The job goes on after this, so the device has to be quiet first.
      if (!std::exchange(is_late, true)) tell({{{"do", "cancel"}, {"id", id}}});
    }
  }
}

}  // namespace planish
