#include "base/output_folder.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <map>

#include "support/errors.h"

namespace {
int renames_until_death = -1;
}

// Takes the place of the C library's, so that a test can die before each rename in turn.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int rename(const char* from, const char* to) noexcept {
  if (renames_until_death == 0) _exit(1);
  --renames_until_death;
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

namespace planish {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

Files visible_files(const Path& folder) {
  Files files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().filename()] = read_file(entry);
  }
  return files;
}

void publish(const Path& folder, const Files& files, const std::vector<std::string>& obsolete = {}) {
  OutputFolder(folder).commit(
      [&](const Path& staging) {
        for (const auto& [name, contents] : files) write_file(staging / name, contents);
      },
      obsolete);
}

TEST(OutputFolder, ADeathAtAnyPointLeavesOneWholeResult) {
  const Files before{{"model", "old"}, {"report", "old"}, {"weights-1", "old"}, {"notes", "mine"}};
  const Files after{{"model", "new"}, {"report", "new"}, {"weights-2", "new"}, {"notes", "mine"}};
  int deaths = 0;
  for (int status = 1; status != 0; ++deaths) {
    const TemporaryFolder folder;
    publish(folder.path(), before);
    if (fork() == 0) {
      renames_until_death = deaths;
      publish(folder.path(), {{"model", "new"}, {"report", "new"}, {"weights-2", "new"}}, {"weights-1"});
      _exit(0);
    }
    wait(&status);
    const Files found = visible_files(folder.path());
    EXPECT_TRUE(found == after || (status != 0 && found == before)) << "death " << deaths;

    // The next job tidies up, and keeps what it found.
    {
      const OutputFolder next(folder.path());
    }
    EXPECT_EQ(visible_files(folder.path()), found);
    for (const auto& entry : fs::directory_iterator(folder.path()))
      EXPECT_TRUE(fs::is_regular_file(entry.symlink_status()));
  }
  EXPECT_GT(deaths, 10);
}

TEST(OutputFolder, AFailureLeavesNothing) {
  const TemporaryFolder parent;
  const auto failing = [&] {
    OutputFolder(parent.path() / "a" / "b/").commit([](const Path& staging) {
      write_file(staging / "model", "half");
      fail("cannot write '{}'", (staging / "report").string());
    });
  };
  EXPECT_THAT(failing, fails_with("/a/b/report'"));
  EXPECT_TRUE(fs::is_empty(parent.path()));
}

TEST(OutputFolder, HasOneWriterAtATime) {
  const TemporaryFolder folder;
  const OutputFolder first(folder.path());
  EXPECT_THAT([&] { const OutputFolder second(folder.path()); }, fails_with("another job"));
}

}  // namespace
}  // namespace planish
