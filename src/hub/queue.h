#pragma once

#include "base/json.h"
#include "hub/keys.h"

namespace planish {

/// The jobs of all boards. A job is uploading, queued, running, and then done, failed or cancelled. It runs
/// under a lease that its worker has to renew, and only the holder of the current lease can end it.
class Queue {
 public:
  Queue(RunStore& store, double lease_seconds);

  /// `endpoint` is as "jobs/submit". Throws an http::Refusal.
  Json answer(std::string_view endpoint, const Json& request, const Caller& caller);
  // A worker shows its lease; a job's owner uploads without one.
  void put_file(const std::string& job, const std::string& name, const std::string& lease,
                const Caller& caller, const std::function<void(const http::Sink&)>& produce);
  std::shared_ptr<const InputFile> open_file(const std::string& job, const std::string& name,
                                             const std::string& lease, const Caller& caller);

  /// Takes lapsed leases back, and frees the files of old jobs.
  void tidy();

 private:
  Json submit(const Json& request, const Caller& caller);
  Json ready(const Json& request, const Caller& caller);
  Json wait(const Json& request, const Caller& caller);
  Json cancel(const Json& request, const Caller& caller);
  Json release(const Json& request, const Caller& caller);
  Json list(const Json& request, const Caller& caller);
  Json boards(const Json& request, const Caller& caller);
  Json enrol(const Json& request, const Caller& caller);
  Json claim(const Json& request, const Caller& caller);
  Json renew(const Json& request, const Caller& caller);
  Json finish(const Json& request, const Caller& caller);

  void change(const Database::Work& work);
  /// Until `is_ready`, which is asked after each change, or for half a second.
  void wait_for(const std::function<bool(Sql&)>& is_ready);
  void see_worker(const std::string& board);

  RunStore& store_;
  int64_t lease_ms_;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t changes_ = 0;
  std::map<std::string, int64_t> workers_seen_;
};

}  // namespace planish
