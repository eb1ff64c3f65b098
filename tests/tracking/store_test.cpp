#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "support/errors.h"
#include "tracking/api.h"

namespace planish {
namespace {

TEST(Database, UndoesAFailedWriteAloneAmongThoseThatShareItsCommit) {
  const TemporaryFolder folder;
  Database database(folder.path() / "file");
  database.write([](Sql& sql) { sql.run("CREATE TABLE numbers (number)"); });
  const auto write_some = [&] {
    for (int64_t number = 0; number < 20; ++number) {
      const auto write = [&] {
        database.write([&](Sql& sql) {
          sql.run("INSERT INTO numbers VALUES (?)", number);
          if (number % 2 == 1) fail("odd");
        });
      };
      if (number % 2 == 0) {
        write();
      } else {
        EXPECT_THAT(write, fails_with("odd"));
      }
    }
  };
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) thread = std::jthread(write_some);
  }
  database.read([](Sql& sql) {
    EXPECT_EQ(sql.integer("SELECT count(*) FROM numbers"), 80);
    EXPECT_EQ(sql.integer("SELECT sum(number % 2) FROM numbers"), 0);
  });
}

TEST(Search, AnswersOrRefusesAnyFilterAndChangesNothing) {
  const TemporaryFolder folder;
  RunStore store(folder.path() / "store");
  answer_tracking(store, "runs/create", {{"experiment_id", "0"}, {"run_name", "only"}}, "user");
  const std::vector<std::vector<std::string>> slots{
      {"metrics.a", "params.`a b`", "tags.\"a'\"", "run_name", "attributes.start_time", "status", "tags.",
       "x"},
      {" = ", "!=", " < ", " LIKE ", " ILIKE ", " IN (", " IS NOT NULL", ""},
      {"'only'", "1e3", "'a''; DELETE FROM runs; --'", "'{}[*'", "'a', 'b')", "'", "?1", ""},
      {" AND ", " and ", " OR ", ""}};
  std::mt19937 random(1);
  int answered = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string filter;
    for (size_t slot = 0; slot < (trial % 2 == 0 ? 3 : 7); ++slot)
      filter += slots[slot % 4][random() % slots[slot % 4].size()];
    try {
      const Json reply = Json::parse(
          answer_tracking(store, "runs/search", {{"experiment_ids", {"0"}}, {"filter", filter}}, ""));
      EXPECT_LE(reply.at("runs").size(), 1) << filter;
      ++answered;
    } catch (const http::Refusal& refusal) {
      EXPECT_EQ(refusal.status, 400) << filter;
    }
  }
  EXPECT_GT(answered, 100);
  store.database().read([](Sql& sql) { EXPECT_EQ(sql.integer("SELECT count(*) FROM runs"), 1); });
}

}  // namespace
}  // namespace planish
