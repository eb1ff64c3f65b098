#include "tracking/database.h"

#include <pthread.h>
#include <sqlite3.h>

#include <set>
#include <shared_mutex>
#include <utility>

#include "base/error.h"
#include "base/on_exit.h"
#include "tracking/liveness.h"

namespace planish {
namespace {

constexpr int busy_timeout_ms = 120'000;
constexpr int most_readers = 4;
constexpr size_t most_statements = 200;

void check(int status, sqlite3* connection) {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  const char* file = sqlite3_db_filename(connection, "main");
  fail("cannot use the store '{}': {}", file ? file : "", sqlite3_errmsg(connection));
}

// has_died(process, seen)
void call_has_died(sqlite3_context* context, int /*count*/, sqlite3_value** values) {
  const auto* process = reinterpret_cast<const char*>(sqlite3_value_text(values[0]));
  sqlite3_result_int(context,
                     process && has_died(process, now_ms() - sqlite3_value_int64(values[1])) ? 1 : 0);
}

struct Registry {
  /// Shared while any connection is at work.
  std::shared_mutex use;
  std::set<Database*> databases;
};

Registry& registry() {
  static auto* const all = new Registry;
  return *all;
}

}  // namespace

int64_t now_ms() {
  return std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now())
      .time_since_epoch()
      .count();
}

Rows::~Rows() { sqlite3_reset(statement_); }

bool Rows::next() {
  const int status = sqlite3_step(statement_);
  check(status, sqlite3_db_handle(statement_));
  return status == SQLITE_ROW;
}

int64_t Rows::integer(int column) const { return sqlite3_column_int64(statement_, column); }
double Rows::real(int column) const { return sqlite3_column_double(statement_, column); }
bool Rows::is_null(int column) const { return sqlite3_column_type(statement_, column) == SQLITE_NULL; }
bool Rows::is_text(int column) const { return sqlite3_column_type(statement_, column) == SQLITE_TEXT; }

std::string_view Rows::text(int column) const {
  const auto* start = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  return start ? std::string_view(start, sqlite3_column_bytes(statement_, column)) : "";
}

Sql::Sql(const Path& file) {
  // Counting memory takes a lock for each allocation.
  [[maybe_unused]] static const int configured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  try {
    check(sqlite3_open_v2(file.c_str(), &connection_,
                          SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr),
          connection_);
    sqlite3_busy_timeout(connection_, busy_timeout_ms);
    sqlite3_create_function(connection_, "has_died", 2, SQLITE_UTF8, nullptr, call_has_died, nullptr,
                            nullptr);
    // With a rollback journal, EXTRA also syncs its removal, which is the commit.
    run_script("PRAGMA synchronous = EXTRA; PRAGMA cache_size = -6000; PRAGMA secure_delete = FAST");
  } catch (...) {
    sqlite3_close(connection_);
    throw;
  }
}

Sql::~Sql() {
  forget_statements();
  sqlite3_close(connection_);
}

void Sql::forget_statements() {
  for (const auto& [text, statement] : std::exchange(statements_, {})) sqlite3_finalize(statement);
}

Rows Sql::query_with(std::string_view sql, std::span<const Cell> cells) {
  auto entry = statements_.find(sql);
  if (entry == statements_.end()) {
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v2(connection_, sql.data(), static_cast<int>(sql.size()), &prepared, nullptr),
          connection_);
    entry = statements_.emplace(sql, prepared).first;
  }
  sqlite3_stmt* statement = entry->second;
  int index = 0;
  for (const Cell& cell : cells) {
    ++index;
    const auto* text = std::get_if<std::string_view>(&cell);
    check(text ? sqlite3_bind_text64(statement, index, text->empty() ? "" : text->data(), text->size(),
                                     SQLITE_TRANSIENT, SQLITE_UTF8)
          : std::holds_alternative<int64_t>(cell)
              ? sqlite3_bind_int64(statement, index, std::get<int64_t>(cell))
          : std::holds_alternative<double>(cell)
              ? sqlite3_bind_double(statement, index, std::get<double>(cell))
              : sqlite3_bind_null(statement, index),
          connection_);
  }
  return Rows(statement);
}

int64_t Sql::changes() const { return sqlite3_changes64(connection_); }
bool Sql::is_in_transaction() const { return sqlite3_get_autocommit(connection_) == 0; }
void Sql::run_script(const char* script) {
  check(sqlite3_exec(connection_, script, nullptr, nullptr, nullptr), connection_);
}

void Sql::transact(std::string_view begin, const std::function<void()>& work) {
  if (statements_.size() > most_statements) forget_statements();
  run(begin);
  try {
    work();
    run("COMMIT");
  } catch (...) {
    if (is_in_transaction()) run("ROLLBACK");
    throw;
  }
}

// A child would believe that it holds its parent's locks, and could corrupt the file.
void Database::close_all_before_fork() {
  registry().use.lock();
  for (Database* database : registry().databases) {
    database->idle_readers_.clear();
    database->writer_.reset();
  }
}

Database::Database(Path file) : file_(std::move(file)) {
  // The child's thread is not the one that took the lock.
  [[maybe_unused]] static const int registered = ::pthread_atfork(
      close_all_before_fork, [] { registry().use.unlock(); },
      [] { new (&registry().use) std::shared_mutex; });
  const std::unique_lock alone(registry().use);
  registry().databases.insert(this);
}

Database::~Database() {
  const std::unique_lock alone(registry().use);
  registry().databases.erase(this);
  idle_readers_.clear();
  writer_.reset();
}

void Database::maintain(const Work& work) {
  const std::shared_lock in_use(registry().use);
  std::unique_lock lock(mutex_);
  reader_returned_.wait(lock, [&] { return busy_readers_ < most_readers; });
  ++busy_readers_;
  std::unique_ptr<Sql> sql;
  if (!idle_readers_.empty()) {
    sql = std::move(idle_readers_.back());
    idle_readers_.pop_back();
  }
  lock.unlock();
  const OnExit give_back([&] {
    lock.lock();
    --busy_readers_;
    if (sql) idle_readers_.push_back(std::move(sql));
    reader_returned_.notify_one();
  });
  if (!sql) sql = std::make_unique<Sql>(file_);
  work(*sql);
}

void Database::read(const Work& work) {
  maintain([&](Sql& sql) { sql.transact("BEGIN", [&] { work(sql); }); });
}

void Database::commit(const std::vector<Pending*>& group) {
  const auto apply = [&](Pending& pending) {
    writer_->run("SAVEPOINT one");
    try {
      pending.work(*writer_);
    } catch (...) {
      // A full disk may have ended the whole transaction.
      if (!writer_->is_in_transaction()) throw;
      pending.failure = std::current_exception();
      writer_->run("ROLLBACK TO one");
    }
    writer_->run("RELEASE one");
  };
  try {
    if (!writer_) writer_ = std::make_unique<Sql>(file_);
    writer_->transact("BEGIN IMMEDIATE", [&] {
      if (group.size() == 1) return group[0]->work(*writer_);
      for (Pending* pending : group) apply(*pending);
    });
  } catch (...) {
    for (Pending* pending : group) pending->failure = std::current_exception();
  }
}

void Database::write(const Work& work) {
  const std::shared_lock in_use(registry().use);
  Pending own{work};
  std::unique_lock lock(mutex_);
  waiting_.push_back(&own);
  own.woken.wait(lock, [&] { return own.is_done || !is_committing_; });
  if (!own.is_done) {
    is_committing_ = true;
    const std::vector<Pending*> group = std::exchange(waiting_, {});
    lock.unlock();
    commit(group);
    lock.lock();
    is_committing_ = false;
    if (!waiting_.empty()) waiting_.front()->woken.notify_one();
    for (Pending* pending : group) {
      pending->is_done = true;
      pending->woken.notify_one();
    }
  }
  if (own.failure) std::rethrow_exception(own.failure);
}

}  // namespace planish
