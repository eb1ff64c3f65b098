#pragma once

#include "tracking/api.h"
#include "tracking/run_query.h"

// What the files of the protocol share.

namespace planish {

struct Call {
  RunStore& store;
  const Json& request;
  std::string_view user;
};
using Endpoints = std::map<std::string_view, std::string (*)(const Call&)>;

Endpoints project_endpoints();
Endpoints run_endpoints();
Endpoints reading_endpoints();

/// Deleted ones too.
int64_t find_run(Sql& sql, std::string_view uuid);
int64_t live_project(Sql& sql, const Json& request);
std::string_view run_id_of(const Json& request);

// Replies are put together as text, since a search has too many values for a tree of JSON.
void append_run_info(std::string& reply, Sql& sql, int64_t run);
void append_run(std::string& reply, Sql& sql, int64_t run);
/// `query` gives quoted keys and values.
void append_pairs(std::string& reply, Sql& sql, std::string_view query, int64_t owner);

/// A page of a search, under `name`. `view` is the request's member that says whether deleted ones count.
std::string search_page(const Call& call, RunQuery& query, const char* name, const char* view,
                        void (*append)(std::string&, Sql&, int64_t));

}  // namespace planish
