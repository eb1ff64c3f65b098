#pragma once

#include "tracking/store.h"

// Only the hashes of keys and sessions are stored.

namespace planish {

struct Caller {
  std::string name;
  /// Not empty for a worker, which reaches only that board's jobs.
  std::string board;
};

/// Returns the key. Throws if the name is taken.
std::string create_key(RunStore& store, const std::string& name, const std::string& board);
/// Its sessions end too.
void revoke_key(RunStore& store, const std::string& name);
std::vector<Caller> list_keys(RunStore& store);

/// Whose key or session it is.
std::optional<Caller> identify(RunStore& store, std::string_view secret);
/// A secret for a browser's cookie, good for 30 days.
std::string open_session(RunStore& store, const Caller& caller);
void close_session(RunStore& store, std::string_view secret);

/// Of keys and boards: up to 64 letters, digits, dots, dashes and underscores.
void require_plain_name(std::string_view name, std::string_view what);

}  // namespace planish
