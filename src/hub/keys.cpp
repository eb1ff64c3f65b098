#include "hub/keys.h"

#include <algorithm>

#include "http/crypto.h"

namespace planish {

void require_plain_name(std::string_view name, std::string_view what) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '.' || c == '-' || c == '_'; };
  if (name.empty() || name.size() > 64 || name[0] == '.' || name[0] == '-' ||
      !std::ranges::all_of(name, is_plain))
    fail<UsageError>("'{}' cannot name a {}: use up to 64 letters, digits, dots and dashes", name, what);
}

std::string create_key(RunStore& store, const std::string& name, const std::string& board) {
  require_plain_name(name, "key");
  if (!board.empty()) require_plain_name(board, "board");
  std::string key = "plk_" + random_id() + random_id();
  store.database().write([&](Sql& sql) {
    if (sql.integer("SELECT 1 FROM keys WHERE name = ?", name))
      fail("there is a key '{0}' already; `planish hub key revoke {0}` ends it", name);
    sql.run("INSERT INTO keys VALUES (?, ?, ?, ?, NULL)", sha256(key), name, board, now_ms());
  });
  return key;
}

void revoke_key(RunStore& store, const std::string& name) {
  store.database().write([&](Sql& sql) {
    if (sql.run("DELETE FROM keys WHERE name = ?", name) == 0) fail("there is no key '{}'", name);
  });
}

std::vector<Caller> list_keys(RunStore& store) {
  std::vector<Caller> keys;
  store.database().read([&](Sql& sql) {
    for (Rows rows = sql.query("SELECT name, board FROM keys WHERE expires IS NULL ORDER BY name");
         rows.next();)
      keys.push_back({std::string(rows.text(0)), std::string(rows.text(1))});
  });
  return keys;
}

std::optional<Caller> identify(RunStore& store, std::string_view secret) {
  std::optional<Caller> caller;
  store.database().maintain([&](Sql& sql) {
    Rows rows = sql.query("SELECT name, board FROM keys WHERE hash = ? AND (expires IS NULL OR expires > ?)",
                          sha256(secret), now_ms());
    if (rows.next()) caller = {std::string(rows.text(0)), std::string(rows.text(1))};
  });
  return caller;
}

std::string open_session(RunStore& store, const Caller& caller) {
  constexpr int64_t lifetime_ms = std::chrono::milliseconds(std::chrono::days(30)).count();
  std::string secret = random_id() + random_id();
  store.database().write([&](Sql& sql) {
    sql.run("DELETE FROM keys WHERE expires < ?", now_ms());
    // From the key's own row, which may have been revoked a moment ago.
    sql.run(
        "INSERT INTO keys SELECT ?1, name, board, ?2, ?2 + ?3 FROM keys WHERE name = ?4 AND expires IS NULL",
        sha256(secret), now_ms(), lifetime_ms, caller.name);
  });
  return secret;
}

void close_session(RunStore& store, std::string_view secret) {
  store.database().write(
      [&](Sql& sql) { sql.run("DELETE FROM keys WHERE hash = ? AND expires IS NOT NULL", sha256(secret)); });
}

}  // namespace planish
