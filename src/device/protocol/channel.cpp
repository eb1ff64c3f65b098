#include "device/protocol/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <condition_variable>

namespace planish {
namespace {

// A message is this, then its head and the types of its tensors in CBOR, then their elements.
struct Frame {
  static constexpr uint32_t expected_mark = 0x48534C50;
  uint32_t mark = expected_mark;
  /// Zero for a heartbeat.
  uint32_t head_bytes = 0;
};

// `move` takes a span, and returns how much of it has moved, as read() does.
template <typename Bytes, typename Move>
void transfer(pollfd wanted, Bytes bytes, const Channel::Patience& patience, const Move& move) {
  constexpr int poll_ms = 100;
  auto last_byte = std::chrono::steady_clock::now();
  while (!bytes.empty()) {
    if (::poll(&wanted, 1, poll_ms) > 0) {
      const ssize_t count = move(bytes);
      if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) throw Closed();
      bytes = bytes.subspan(std::max<ssize_t>(count, 0));
      last_byte = std::chrono::steady_clock::now();
    }
    if (patience) patience(std::chrono::steady_clock::now() - last_byte);
  }
}

}  // namespace

void Channel::write(std::span<const std::byte> bytes, const Patience& patience) const {
  transfer({output_, POLLOUT}, bytes, patience, [&](std::span<const std::byte> rest) {
    const ssize_t count = ::send(output_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    return count < 0 && errno == ENOTSOCK ? ::write(output_, rest.data(), rest.size()) : count;
  });
}

void Channel::read(std::span<std::byte> into, const Patience& patience) const {
  transfer({input_, POLLIN}, into, patience,
           [&](std::span<std::byte> rest) { return ::read(input_, rest.data(), rest.size()); });
}

void Channel::send(const Message& message) {
  Json types = Json::array();
  for (const Tensor& tensor : message.tensors) {
    types.push_back(Json::array({tensor.dtype(), tensor.shape()}));
    if (tensor.dtype() == DType::string) types.back().push_back(tensor.string_values());
  }
  std::vector<uint8_t> start(sizeof(Frame));
  Json::to_cbor(Json::array({message.head, types}), start);
  const Frame frame{.head_bytes = static_cast<uint32_t>(start.size() - sizeof(Frame))};
  std::memcpy(start.data(), &frame, sizeof(Frame));
  const std::scoped_lock lock(sending_);
  write(std::as_bytes(std::span(start)));
  for (const Tensor& tensor : message.tensors) write(tensor.bytes());
}

Message Channel::receive(const Patience& patience) const {
  Frame frame;
  while (frame.head_bytes == 0) {
    read(std::as_writable_bytes(std::span(&frame, 1)), patience);
    if (frame.mark != Frame::expected_mark)
      fail("something else writes to the connection, perhaps a program that the login leaves running");
  }
  std::vector<uint8_t> encoded(frame.head_bytes);
  read(std::as_writable_bytes(std::span(encoded)), patience);
  Json parts = Json::from_cbor(encoded);
  Message message{.head = std::move(parts.at(0))};
  for (const Json& type : parts.at(1)) {
    if (type.at(0) == DType::undefined) {
      message.tensors.emplace_back();
    } else if (type.at(0) == DType::string) {
      message.tensors.push_back(Tensor::strings(type.at(1), type.at(2)));
    } else {
      message.tensors.push_back(Tensor::empty(dtype_from_onnx(type.at(0)), type.at(1)));
      read(message.tensors.back().mutable_bytes(), patience);
    }
  }
  return message;
}

void Channel::start_heartbeat() {
  heartbeat_ = std::jthread([this](const std::stop_token& stop) {
    std::condition_variable_any never;
    std::unique_lock lock(sending_);
    try {
      while (!never.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
        const Frame beat;
        write(std::as_bytes(std::span(&beat, 1)));
      }
    } catch (const Closed&) {  // NOLINT(bugprone-empty-catch): the thread that receives sees it too
    }
  });
}

}  // namespace planish
