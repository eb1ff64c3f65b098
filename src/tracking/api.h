#pragma once

#include "base/json.h"
#include "tracking/store.h"

// MLflow's tracking and artifact protocol, on a store. The hub serves it, and the embedded client calls it.

namespace planish {

/// `endpoint` is as "runs/create"; "runs/purge" is Planish's own. Returns the reply's JSON, or throws an
/// http::Refusal. New runs are by `user`.
std::string answer_tracking(RunStore& store, std::string_view endpoint, const Json& request,
                            std::string_view user);

/// Whether MLflow has the endpoint under GET, and not POST.
bool is_lookup(std::string_view endpoint);

/// The row of a run that may be written to.
int64_t live_run(Sql& sql, std::string_view uuid);
/// Applies a request of "runs/log-batch".
void log_batch(Sql& sql, int64_t run, const Json& batch);

// An artifact's address is PROJECT/RUN/artifacts/PATH.
void put_artifact(RunStore& store, std::string_view address,
                  const std::function<void(const http::Sink&)>& produce);
void refer_to_artifact(Sql& sql, int64_t run, std::string_view path, const RunStore::Contents& contents);
std::shared_ptr<const InputFile> open_artifact(RunStore& store, std::string_view address);
/// What is right inside a folder.
Json list_artifacts(RunStore& store, std::string_view address);
void delete_artifacts(RunStore& store, std::string_view address);

}  // namespace planish
