#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <string_view>

namespace planish {

/// Where long jobs report, and how they learn to stop. This base class shows nothing.
/// Every member may be called from any thread; the hooks are called one at a time.
class Progress {
 public:
  virtual ~Progress() = default;

  /// Starts a stage of `total` steps, which ends the one before. Throws Cancelled after cancel().
  void begin(std::string_view stage, size_t total = 1);
  /// Throws Cancelled after cancel().
  void advance(size_t steps = 1);
  /// Tells the user of a decision that was made for them.
  void note(std::string_view text);

  /// Safe in a signal handler.
  void cancel() { cancelled_ = true; }
  bool is_cancelled() const { return cancelled_; }
  void throw_if_cancelled() const;

  /// While it lives, whatever would throw Cancelled throws OutOfTime from `end` on.
  class Deadline {
   public:
    Deadline(Progress& progress, std::chrono::steady_clock::time_point end) : progress_(progress) {
      progress_.end_ = end;
    }
    Deadline(const Deadline&) = delete;
    Deadline& operator=(const Deadline&) = delete;
    ~Deadline() { progress_.end_ = std::chrono::steady_clock::time_point::max(); }

   private:
    Progress& progress_;
  };

 protected:
  virtual void on_begin(std::string_view /*stage*/, size_t /*total*/) {}
  virtual void on_advance(size_t /*done*/, size_t /*total*/) {}
  virtual void on_note(std::string_view /*text*/) {}

 private:
  std::atomic<bool> cancelled_ = false;
  std::chrono::steady_clock::time_point end_ = std::chrono::steady_clock::time_point::max();
  std::mutex mutex_;
  size_t done_ = 0;
  size_t total_ = 0;
};

}  // namespace planish
