#pragma once

#include "base/file_lock.h"
#include "tracking/backend.h"

namespace planish {

/// Takes records to the backend, in order. While a server cannot be reached they wait on disk, for any later
/// process to send. A record that is sent twice lands once. For one thread at a time.
///
/// A record is an object with the client's id of its "run", and one of: "create", with "project"; "endpoint"
/// and "request"; "artifact", a path.
class Courier {
 public:
  explicit Courier(std::optional<http::Address> hub);

  Backend& backend() { return *backend_; }

  /// `file` goes with an artifact. Throws if the backend refuses the record at once.
  void send(const Json& record, const Path& file, Progress& progress);
  /// Sends what waits, and returns how many records still do.
  size_t flush(Progress& progress) { return flush(FileLock::Mode::alone, progress); }

  /// Makes the project if there is none of that name.
  std::string project_id(const std::string& name);
  /// MLflow itself gives runs ids of its own.
  std::string server_id(const std::string& run) const;
  /// Whether the server was out of reach a moment ago.
  bool is_cut_off() const { return std::chrono::steady_clock::now() < next_attempt_; }
  /// False if `call` found the server out of reach, or the key refused.
  bool attempt(const std::function<void()>& call, Progress& progress);

 private:
  void deliver(const Json& record, const Path& file, bool may_repeat, Progress& progress);
  void create(const Json& record, bool may_repeat);
  size_t flush(FileLock::Mode turn, Progress& progress);
  void keep(const Json& record, const Path& file) const;
  std::vector<Path> waiting() const;

  std::unique_ptr<Backend> backend_;
  /// Empty for the embedded store.
  Path outbox_;
  std::chrono::steady_clock::time_point next_attempt_;
  bool has_told_ = false;
  std::map<std::string, std::string> projects_;
};

}  // namespace planish
