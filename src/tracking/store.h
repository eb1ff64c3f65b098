#pragma once

#include "base/progress.h"
#include "http/http.h"
#include "tracking/database.h"

namespace planish {

/// A folder with a database, and with files under the digests of their contents.
class RunStore {
 public:
  struct Contents {
    std::string digest;
    int64_t size = 0;
  };

  /// Creates it if need be. Refuses one of a later version.
  explicit RunStore(const Path& folder);

  Database& database() { return database_; }

  /// Stores the bytes that `produce` hands over. `refer` makes the row that keeps them, in the same
  /// transaction.
  void add(const std::function<void(const http::Sink&)>& produce,
           const std::function<void(Sql&, const Contents&)>& refer);
  Path path_of(std::string_view digest) const;
  /// Removes the contents that nothing refers to any more.
  void sweep();

  /// A store of its own, as this one was at one moment. The folder must not exist.
  void back_up(const Path& folder, Progress& progress);
  /// What is wrong with the database or the contents; nothing if all is well.
  std::vector<std::string> problems(Progress& progress);

 private:
  void choose_journal();

  Path folder_;
  Database database_;
};

/// Under $PLANISH_HOME.
Path default_store();

}  // namespace planish
