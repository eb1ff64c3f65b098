#pragma once

#include <deque>

#include "base/json.h"
#include "tracking/database.h"

namespace planish {

/// The status that a run `r` is shown with, in SQL.
inline constexpr std::string_view shown_status =
    "iif(r.status = 'RUNNING' AND has_died(r.process, r.seen), 'KILLED', r.status)";

/// MLflow's filters and orders as SQL over a table `r` of runs or projects. What the user wrote is only ever
/// bound.
class RunQuery {
 public:
  enum class Subject { runs, projects };

  explicit RunQuery(Subject subject) : subject_(subject) {}

  /// A condition in SQL, with a `{}` for each cell.
  template <typename... Cells>
  void require(std::string_view condition, const Cells&... cells) {
    conditions_.push_back(fill(condition, {bind(Cell(cells))...}));
  }
  /// "metrics.top1 > 70 AND tags.`a b` LIKE 'x%'"
  void filter(std::string_view text);
  /// "metrics.top1 DESC". Runs without the value come last.
  void order_by(std::string_view text);

  /// The ids of one page.
  std::vector<int64_t> ids(Sql& sql, int64_t offset, int64_t count);

 private:
  class Reader;
  struct Operand {
    std::string sql;
    bool is_number = false;
  };
  std::string bind(const Cell& cell);
  static std::string fill(std::string_view condition, const std::vector<std::string>& marks);
  Operand operand(Reader& reader);
  std::string comparison(const Operand& left, Reader& reader);

  Subject subject_;
  std::vector<std::string> joins_;
  std::vector<std::string> conditions_{"1"};
  std::vector<std::string> orders_;
  std::deque<std::string> texts_;
  std::vector<Cell> cells_;
};

}  // namespace planish
