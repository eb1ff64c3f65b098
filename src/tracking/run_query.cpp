#include "tracking/run_query.h"

#include <fmt/args.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <ranges>
#include <utility>

#include "http/http.h"

namespace planish {
namespace {

constexpr size_t most_operands = 30;

// LIKE minds case in MLflow, and in SQLite only GLOB does.
std::string as_glob(std::string_view like) {
  std::string glob;
  for (const char c : like) {
    const bool is_special = c == '*' || c == '?' || c == '[';
    glob += c == '%' ? "*" : c == '_' ? "?" : is_special ? fmt::format("[{}]", c) : std::string(1, c);
  }
  return glob;
}

}  // namespace

class RunQuery::Reader {
 public:
  explicit Reader(std::string_view text) : whole_(text), rest_(text) {}

  bool at_end() { return skip_spaces(), rest_.empty(); }

  /// A symbol, or a word in capitals that may stand in any case.
  bool take(std::string_view token) {
    skip_spaces();
    if (!std::ranges::equal(rest_.substr(0, token.size()), token, {},
                            [](unsigned char c) { return std::toupper(c); }))
      return false;
    if (is_letter(token.back()) && rest_.size() > token.size() && is_letter(rest_[token.size()]))
      return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string name(bool with_dots) {
    skip_spaces();
    if (rest_.starts_with('`') || rest_.starts_with('"')) return quoted();
    const size_t size =
        std::ranges::find_if_not(rest_, [&](char c) { return is_letter(c) || (with_dots && c == '.'); }) -
        rest_.begin();
    if (size == 0) expected("a name");
    const std::string word(rest_.substr(0, size));
    rest_.remove_prefix(size);
    return word;
  }

  /// A quote that is doubled stands for itself.
  std::string quoted() {
    if (at_end() || std::string_view("'\"`").find(rest_[0]) == std::string_view::npos)
      expected("a text in quotes");
    const char quote = rest_[0];
    std::string text;
    for (;;) {
      const size_t end = rest_.find(quote, 1);
      if (end == std::string_view::npos) expected("a closing quote");
      text += rest_.substr(1, end - 1);
      rest_.remove_prefix(end + 1);
      if (!rest_.starts_with(quote)) return text;
      text += quote;
    }
  }

  double number() {
    skip_spaces();
    double value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc()) expected("a number");
    rest_.remove_prefix(end - rest_.begin());
    return value;
  }

  [[noreturn]] void expected(std::string_view what) const {
    http::refuse(http::invalid, "expected {} at character {} of: {}", what, whole_.size() - rest_.size() + 1,
                 whole_);
  }

 private:
  static bool is_letter(unsigned char c) { return std::isalnum(c) || c == '_' || c >= 0x80; }
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  std::string_view whole_;
  std::string_view rest_;
};

std::string RunQuery::bind(const Cell& cell) {
  const auto* text = std::get_if<std::string_view>(&cell);
  cells_.push_back(text ? Cell(texts_.emplace_back(*text)) : cell);
  return fmt::format("?{}", cells_.size());
}

std::string RunQuery::fill(std::string_view condition, const std::vector<std::string>& marks) {
  fmt::dynamic_format_arg_store<fmt::format_context> arguments;
  for (const std::string& mark : marks) arguments.push_back(mark);
  return fmt::vformat(condition, arguments);
}

RunQuery::Operand RunQuery::operand(Reader& reader) {
  using Attributes = std::map<std::string_view, Operand>;
  // The last two of a run are Planish's own.
  static const Attributes of_runs{{"run_id", {"r.uuid"}},
                                  {"run_name", {"r.name"}},
                                  {"status", {std::string(shown_status)}},
                                  {"user_id", {"r.user"}},
                                  {"start_time", {"r.started", true}},
                                  {"created", {"r.started", true}},
                                  {"end_time", {"r.ended", true}},
                                  {"parent", {"r.parent"}},
                                  {"type", {"r.type"}}};
  static const Attributes of_projects{{"name", {"r.name"}},
                                      {"experiment_id", {"r.id", true}},
                                      {"creation_time", {"r.created", true}},
                                      {"last_update_time", {"r.created", true}}};
  const bool is_run = subject_ == Subject::runs;
  std::string kind = "attribute";
  std::string key = reader.name(false);
  if (reader.take(".")) kind = std::exchange(key, reader.name(true));
  if (kind.ends_with('s')) kind.pop_back();
  if (kind == "attribute" || kind == "attr" || kind == "run") {
    const Attributes& known = is_run ? of_runs : of_projects;
    if (!known.contains(key))
      http::refuse(http::invalid, "'{}' is not one of the attributes: {}", key,
                   fmt::join(known | std::views::keys, ", "));
    return known.at(key);
  }
  const std::string_view table = kind == "tag"                            ? (is_run ? "tags" : "project_tags")
                                 : !is_run                                ? ""
                                 : kind == "metric"                       ? "latest"
                                 : kind == "param" || kind == "parameter" ? "params"
                                                                          : "";
  if (table.empty()) reader.expected("metrics, params, tags or attributes");
  if (joins_.size() == most_operands) reader.expected("fewer conditions");
  const std::string alias = fmt::format("j{}", joins_.size());
  joins_.push_back(fmt::format("LEFT JOIN {0} {1} ON {1}.{2} = r.id AND {1}.key = {3}", table, alias,
                               is_run ? "run" : "project", bind(key)));
  return kind == "metric" ? Operand{fmt::format("nullif({}.value, 'NaN')", alias), true}
                          : Operand{alias + ".value"};
}

std::string RunQuery::comparison(const Operand& left, Reader& reader) {
  if (reader.take("IS")) {
    const bool is_negated = reader.take("NOT");
    if (!reader.take("NULL")) reader.expected("NULL");
    return is_negated ? "IS NOT NULL" : "IS NULL";
  }
  for (const std::string_view sign : {"!=", "<=", ">=", "=", "<", ">"}) {
    if ((left.is_number || sign == "=" || sign == "!=") && reader.take(sign))
      return fmt::format("{} {}", sign, left.is_number ? bind(reader.number()) : bind(reader.quoted()));
  }
  if (left.is_number) reader.expected("=, !=, <, <=, > or >=");
  if (reader.take("LIKE")) return "GLOB " + bind(as_glob(reader.quoted()));
  if (reader.take("ILIKE")) return "LIKE " + bind(reader.quoted());
  const bool is_negated = reader.take("NOT");
  if (!reader.take("IN") || !reader.take("(")) reader.expected("=, !=, LIKE, ILIKE or IN");
  std::vector<std::string> marks;
  while (!reader.take(")")) {
    marks.push_back(bind(reader.quoted()));
    reader.take(",");
  }
  return fmt::format("{}IN ({})", is_negated ? "NOT " : "", fmt::join(marks, ","));
}

void RunQuery::filter(std::string_view text) {
  Reader reader(text);
  for (size_t count = 0; !reader.at_end(); ++count) {
    if (count > 0 && !reader.take("AND")) reader.expected("AND");
    if (count == most_operands) reader.expected("fewer conditions");
    const Operand left = operand(reader);
    conditions_.push_back(fmt::format("{} {}", left.sql, comparison(left, reader)));
  }
}

void RunQuery::order_by(std::string_view text) {
  Reader reader(text);
  const Operand key = operand(reader);
  const bool descends = !reader.take("ASC") && reader.take("DESC");
  if (!reader.at_end()) reader.expected("ASC or DESC");
  orders_.push_back(fmt::format("{} {} NULLS LAST", key.sql, descends ? "DESC" : "ASC"));
}

std::vector<int64_t> RunQuery::ids(Sql& sql, int64_t offset, int64_t count) {
  const bool is_run = subject_ == Subject::runs;
  orders_.emplace_back(is_run ? "r.started DESC, r.id DESC" : "r.created DESC, r.id");
  const std::string limit = bind(count);
  const std::string text = fmt::format(
      "SELECT r.id FROM {} r {} WHERE {} ORDER BY {} LIMIT {} OFFSET {}", is_run ? "runs" : "projects",
      fmt::join(joins_, " "), fmt::join(conditions_, " AND "), fmt::join(orders_, ", "), limit, bind(offset));
  std::vector<int64_t> found;
  for (Rows rows = sql.query_with(text, cells_); rows.next();) found.push_back(rows.integer(0));
  return found;
}

}  // namespace planish
