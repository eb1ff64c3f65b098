#pragma once

#include "base/json.h"
#include "hub/keys.h"

// A job as it stands in the database.

namespace planish {

/// Each returns the job's row, or refuses.
int64_t find_job(Sql& sql, std::string_view uuid);
int64_t own_job(Sql& sql, std::string_view uuid, const Caller& caller);
int64_t leased_job(Sql& sql, std::string_view uuid, std::string_view lease, const Caller& caller);

std::string state_of(Sql& sql, int64_t job);
Json describe_job(Sql& sql, int64_t job, bool with_details);
void append_log(Sql& sql, int64_t job, std::string_view lines);
/// Forgets what an attempt has uploaded.
void drop_outputs(Sql& sql, int64_t job);
/// Also ends the job's run, if it has one, with the result's "metrics" and "tags" and with the job's outputs.
void end_job(Sql& sql, int64_t job, std::string_view state, const Json& result);

}  // namespace planish
