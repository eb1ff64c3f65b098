#pragma once

#include "base/json.h"

// The text for people of what the commands of hub_arguments.cpp return.

namespace planish {

std::string render_nothing(const Json& result);
std::string render_runs(const Json& result);
std::string render_run(const Json& result);
std::string render_comparison(const Json& result);
std::string render_files(const Json& result);
std::string render_deleted(const Json& result);
std::string render_problems(const Json& result);
std::string render_key(const Json& result);
std::string render_keys(const Json& result);
std::string render_login(const Json& result);
std::string render_benchmark(const Json& result);
std::string render_jobs(const Json& result);
std::string render_job(const Json& result);

}  // namespace planish
