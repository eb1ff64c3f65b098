#pragma once

#include <array>
#include <condition_variable>
#include <functional>
#include <map>
#include <optional>
#include <variant>

#include "base/files.h"

struct sqlite3;
struct sqlite3_stmt;

namespace planish {

using Cell = std::variant<std::nullptr_t, int64_t, double, std::string_view>;

/// The result of a query. Texts are valid until the next row.
class Rows {
 public:
  explicit Rows(sqlite3_stmt* statement) : statement_(statement) {}
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;
  ~Rows();

  bool next();
  int64_t integer(int column) const;
  double real(int column) const;
  std::string_view text(int column) const;
  bool is_null(int column) const;
  bool is_text(int column) const;

 private:
  sqlite3_stmt* statement_;
};

/// A connection, which keeps the statements that it has prepared.
class Sql {
 public:
  explicit Sql(const Path& file);
  Sql(const Sql&) = delete;
  Sql& operator=(const Sql&) = delete;
  ~Sql();

  Rows query_with(std::string_view sql, std::span<const Cell> cells);
  template <typename... Cells>
  Rows query(std::string_view sql, const Cells&... cells) {
    return query_with(sql, std::array<Cell, sizeof...(cells)>{Cell(cells)...});
  }
  /// Returns how many rows it changed.
  template <typename... Cells>
  int64_t run(std::string_view sql, const Cells&... cells) {
    query(sql, cells...).next();
    return changes();
  }
  /// The first column of the first row.
  template <typename... Cells>
  std::optional<int64_t> integer(std::string_view sql, const Cells&... cells) {
    Rows rows = query(sql, cells...);
    return rows.next() && !rows.is_null(0) ? std::optional(rows.integer(0)) : std::nullopt;
  }
  template <typename... Cells>
  std::optional<std::string> text(std::string_view sql, const Cells&... cells) {
    Rows rows = query(sql, cells...);
    return rows.next() && !rows.is_null(0) ? std::optional<std::string>(rows.text(0)) : std::nullopt;
  }
  void run_script(const char* script);

  /// Runs `work` in a transaction that starts with `begin`, and undoes it if that throws.
  void transact(std::string_view begin, const std::function<void()>& work);
  bool is_in_transaction() const;

 private:
  int64_t changes() const;
  void forget_statements();

  sqlite3* connection_ = nullptr;
  std::map<std::string, sqlite3_stmt*, std::less<>> statements_;
};

/// A SQLite file that threads and processes share.
class Database {
 public:
  using Work = std::function<void(Sql&)>;

  explicit Database(Path file);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  /// On one state of the file.
  void read(const Work& work);
  /// Returns once the change is on the disk. Writes that wait at the same time share one commit, and one that
  /// throws is undone alone.
  void write(const Work& work);
  /// Outside any transaction.
  void maintain(const Work& work);

 private:
  struct Pending {
    const Work& work;
    std::exception_ptr failure;
    bool is_done = false;
    std::condition_variable woken;
  };
  void commit(const std::vector<Pending*>& group);
  static void close_all_before_fork();

  Path file_;
  std::mutex mutex_;
  std::condition_variable reader_returned_;
  std::vector<std::unique_ptr<Sql>> idle_readers_;
  int busy_readers_ = 0;
  std::unique_ptr<Sql> writer_;
  std::vector<Pending*> waiting_;
  bool is_committing_ = false;
};

int64_t now_ms();

}  // namespace planish
