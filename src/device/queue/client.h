#pragma once

#include "device/queue/request.h"
#include "http/http.h"

namespace planish {

/// Shows nothing, but stops with the job that it serves.
class QuietProgress final : public Progress {
 public:
  explicit QuietProgress(Progress& job) : job_(job) {}

 private:
  void on_advance(size_t /*done*/, size_t /*total*/) override { job_.throw_if_cancelled(); }
  Progress& job_;
};

struct Submission {
  std::string board;
  JobRequest request;
  /// The run that the hub records the result in, if any.
  std::string run;
  double time_limit = 7200;
};

/// The queue of the hub that the user is logged in to. Every call may be repeated, and is for up to a minute
/// while the hub cannot be reached. For one thread at a time.
class QueueClient {
 public:
  explicit QueueClient(Progress& progress);

  const std::string& url() const { return address_.url; }
  /// `endpoint` is as "jobs/list".
  Json call(const std::string& endpoint, const Json& request);

  /// Returns the job's id once its files are on the hub. If that is interrupted, the job is cancelled.
  std::string submit(const Submission& submission, const JobFiles& files, Progress& transfer);
  /// Tells of the job's place in the queue and of its log. Returns the job once it is done; throws if it
  /// failed.
  Json wait(const std::string& job);
  /// Without waiting for a hub that is out of reach.
  void cancel_quietly(const std::string& job);

  // `lease` is a worker's.
  void upload(const std::string& job, const std::string& name, std::string_view bytes,
              const std::string& lease, Progress& transfer);
  /// Checks the contents against `digest`.
  void download(const std::string& job, const std::string& name, const std::string& digest,
                const std::string& lease, const Path& path, Progress& transfer);

 private:
  void persist(const std::function<void()>& attempt);

  Progress& progress_;
  http::Address address_;
  http::Client client_;
};

}  // namespace planish
