#pragma once

#include <atomic>

#include "tracking/courier.h"

namespace planish {

using Pairs = std::vector<std::pair<std::string, std::string>>;

struct Point {
  std::string key;
  double value = 0;
  int64_t step = 0;
};

struct Batch {
  Pairs params;
  std::vector<Point> metrics;
  Pairs tags;
};

struct NewRun {
  std::string project;
  /// "graph", "compile", "profile", "inference", "eval", or a label of the user's.
  std::string type;
  std::string name;
  std::string parent;
  Pairs tags;
};

/// Records runs where the user is logged in, or else in the embedded store. Any thread may call it.
class Tracker {
 public:
  explicit Tracker(std::optional<http::Address> hub = logged_in_hub());
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;
  ~Tracker();

  /// Empty for the embedded store.
  const std::string& url() const { return url_; }
  /// Makes the project if need be. Empty while the server cannot be reached.
  std::string project_id(const std::string& name, Progress& progress);

  /// Returns its id. Until end(), the run shows as killed if this process dies.
  std::string start(const NewRun& run, Progress& progress);
  void log(const std::string& run, const Batch& batch, Progress& progress);
  void log_artifact(const std::string& run, const Path& file, const std::string& path, Progress& progress);
  void log_text(const std::string& run, std::string_view text, const std::string& path, Progress& progress);
  /// `status` is MLflow's: "FINISHED", "FAILED", "KILLED", or "SCHEDULED" for a run that another will end.
  void end(const std::string& run, std::string_view status, Progress& progress);

  /// Sends the records that wait, and returns how many still do.
  size_t flush(Progress& progress);
  /// For reading.
  void use_backend(const std::function<void(Backend&)>& work);
  std::string server_id(const std::string& run);

 private:
  /// A forked child leaves its parent's alone, connection and all, and makes its own.
  struct OfProcess;
  OfProcess& own();
  void send(const Json& record, Progress& progress, const Path& file = {});

  std::optional<http::Address> hub_;
  std::string url_;
  std::unique_ptr<OfProcess> own_;
  std::atomic<int64_t> last_time_ = 0;
};

}  // namespace planish
