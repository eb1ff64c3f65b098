#include "hub/csv.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "tracking/fields.h"
#include "tracking/run_query.h"

namespace planish {
namespace {

constexpr int64_t most_columns = 1000;
constexpr size_t rows_a_piece = 200;

// A spreadsheet would run text that starts like a formula.
std::string cell(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  const bool looks_active = first != std::string_view::npos &&
                            std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos;
  std::string quoted = looks_active ? "\"'" : "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

struct Sheet {
  std::vector<int64_t> runs;
  /// The place of each key among the columns, for params and for metrics.
  std::array<std::map<std::string, size_t, std::less<>>, 2> columns;
  std::vector<std::string> titles{"id", "name", "type", "status", "user", "started", "parent"};
};

constexpr std::array tables{"params", "latest"};

std::string row_of(Sql& sql, const Sheet& sheet, int64_t run) {
  static const std::string query = fmt::format(
      "SELECT uuid, name, type, {}, user, datetime(started / 1000, 'unixepoch'), parent FROM runs r WHERE id "
      "= ?",
      shown_status);
  std::vector<std::string> cells(sheet.titles.size());
  Rows own = sql.query(query, run);
  if (!own.next()) return "";
  for (int column = 0; column < 7; ++column) cells[column] = cell(own.text(column));
  for (size_t table = 0; table < tables.size(); ++table) {
    for (Rows rows = sql.query(fmt::format("SELECT key, value FROM {} WHERE run = ?", tables.at(table)), run);
         rows.next();) {
      const auto column = sheet.columns.at(table).find(rows.text(0));
      if (column != sheet.columns.at(table).end())
        cells[column->second] = rows.is_text(1) ? cell(rows.text(1)) : fmt::to_string(rows.real(1));
    }
  }
  return fmt::format("{}\r\n", fmt::join(cells, ","));
}

}  // namespace

http::Response runs_as_csv(RunStore& store, const Json& request) {
  const int64_t project = integer_field(request, "experiment_id");
  RunQuery query(RunQuery::Subject::runs);
  query.require("r.project = {} AND r.deleted = 0", project);
  query.filter(text_field(request, "filter", longest_tag, ""));
  const auto sheet = std::make_shared<Sheet>();
  store.database().read([&](Sql& sql) {
    sheet->runs = query.ids(sql, 0, -1);
    for (size_t table = 0; table < tables.size(); ++table) {
      Rows keys = sql.query(fmt::format("SELECT DISTINCT key FROM {} JOIN runs r ON run = r.id WHERE project "
                                        "= ? AND deleted = 0 ORDER BY key",
                                        tables.at(table)),
                            project);
      while (keys.next()) {
        if (std::ssize(sheet->titles) == most_columns)
          http::refuse(http::invalid, "the table would have more than {} columns", most_columns);
        sheet->columns.at(table).emplace(keys.text(0), sheet->titles.size());
        sheet->titles.push_back(cell(fmt::format("{}.{}", table == 0 ? "params" : "metrics", keys.text(0))));
      }
    }
  });
  const auto next_piece = [&store, sheet, next = size_t{0}, has_started = false]() mutable {
    // Excel reads UTF-8 only after this mark.
    std::string piece = std::exchange(has_started, true)
                            ? ""
                            : fmt::format("\xEF\xBB\xBF{}\r\n", fmt::join(sheet->titles, ","));
    store.database().read([&](Sql& sql) {
      for (size_t count = 0; next < sheet->runs.size() && (count < rows_a_piece || piece.empty()); ++count)
        piece += row_of(sql, *sheet, sheet->runs[next++]);
    });
    return piece;
  };
  return {.type = "text/csv; charset=utf-8",
          .headers = {{"Content-Disposition", "attachment; filename=runs.csv"}},
          .next_piece = next_piece};
}

}  // namespace planish
