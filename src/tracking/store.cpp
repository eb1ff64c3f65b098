#include "tracking/store.h"

#include <sys/vfs.h>

#include <algorithm>

#include "base/file_lock.h"
#include "base/installation.h"
#include "base/transfers.h"
#include "http/crypto.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr int64_t schema_version = 1;
constexpr const char* schema =
#include "schema.sql.inc"
    ;

// ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs. Any other may be shared between machines.
bool is_on_own_disk(const Path& folder) {
  constexpr auto local = std::to_array<uint32_t>(
      {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010, 0xCA451A4E});
  struct statfs status{};
  return ::statfs(folder.c_str(), &status) == 0 &&
         std::ranges::count(local, static_cast<uint32_t>(status.f_type)) > 0;
}

Path contents_path(const Path& folder, std::string_view digest) {
  return folder / "contents" / digest.substr(0, 2) / digest;
}

std::vector<std::string> digests(Sql& sql, std::string_view query) {
  std::vector<std::string> found;
  for (Rows rows = sql.query(query); rows.next();) found.emplace_back(rows.text(0));
  return found;
}

}  // namespace

Path default_store() { return home_folder() / "store"; }

RunStore::RunStore(const Path& folder) : folder_(fs::absolute(folder)), database_(folder_ / "runs.sqlite") {
  make_private_folder(folder_);
  fs::create_directories(folder_ / "incoming");
  const FileLock opening(folder_ / "opening.lock", FileLock::Mode::alone);
  choose_journal();
  int64_t version = 0;
  database_.read([&](Sql& sql) { version = *sql.integer("PRAGMA user_version"); });
  if (version > schema_version)
    fail("a later Planish wrote the store '{}'; upgrade to use it", folder_.string());
  if (version == schema_version) return;
  database_.write([](Sql& sql) {
    sql.run_script(schema);
    sql.run(fmt::format("PRAGMA user_version = {}", schema_version));
  });
}

// A write-ahead log is faster, but needs memory that all its users share. The file server itself sees a disk
// of its own, so a mark tells it.
void RunStore::choose_journal() {
  const Path mark = folder_ / "shared-between-machines";
  if (!is_on_own_disk(folder_) && !fs::exists(mark)) {
    if (fs::exists(folder_ / "runs.sqlite-shm"))
      fail("the store '{}' is open on the machine whose disk it is on; end the programs that use it there",
           folder_.string());
    write_file(mark, "");
  }
  database_.maintain([&](Sql& sql) {
    sql.run(fs::exists(mark) ? "PRAGMA journal_mode = DELETE" : "PRAGMA journal_mode = WAL");
  });
}

Path RunStore::path_of(std::string_view digest) const { return contents_path(folder_, digest); }

void RunStore::add(const std::function<void(const http::Sink&)>& produce,
                   const std::function<void(Sql&, const Contents&)>& refer) {
  const TemporaryFolder incoming(folder_ / "incoming");
  const Path whole = incoming.path() / "whole";
  OutputFile file(whole);
  Sha256 digest;
  produce([&](std::string_view piece) {
    digest.add(piece);
    file.write(piece);
  });
  file.commit();
  const Contents contents{digest.hex(), static_cast<int64_t>(file.size())};
  const Path path = path_of(contents.digest);
  // A sweep holds the same lock, so it cannot come between the file and its row.
  database_.write([&](Sql& sql) {
    refer(sql, contents);
    if (fs::create_directories(path.parent_path())) {
      sync_folder(folder_ / "contents");
      sync_folder(folder_);
    }
    if (!fs::exists(path)) fs::rename(whole, path);
    sync_folder(path.parent_path());
  });
}

void RunStore::sweep() {
  std::error_code gone;
  for (const auto& upload : fs::directory_iterator(folder_ / "incoming", gone)) {
    if (upload.last_write_time(gone) < fs::file_time_type::clock::now() - std::chrono::hours(24))
      fs::remove_all(upload, gone);
  }
  const FileLock no_backup(folder_ / "backup.lock", FileLock::Mode::alone_or_not_at_all);
  if (!no_backup.is_held()) return;
  // Only those whose loss has been committed.
  std::vector<std::string> orphans;
  database_.read([&](Sql& sql) { orphans = digests(sql, "SELECT digest FROM orphans"); });
  if (orphans.empty()) return;
  database_.write([&](Sql& sql) {
    for (const std::string& digest : orphans) {
      if (!sql.integer("SELECT 1 FROM used_contents WHERE digest = ?", digest))
        fs::remove(path_of(digest), gone);
      sql.run("DELETE FROM orphans WHERE digest = ?", digest);
    }
  });
}

void RunStore::back_up(const Path& folder, Progress& progress) {
  if (fs::exists(folder)) fail("'{}' exists; a backup goes into a new folder", folder.string());
  Path destination = fs::absolute(folder).lexically_normal();
  if (!destination.has_filename()) destination = destination.parent_path();
  fs::create_directories(destination.parent_path());
  const TemporaryFolder staging(destination.parent_path(), ".planish-");
  const FileLock no_sweep(folder_ / "backup.lock", FileLock::Mode::shared);
  const Path copy = staging.path() / "runs.sqlite";
  database_.maintain([&](Sql& sql) { sql.run("VACUUM INTO ?", copy.string()); });
  std::vector<std::string> wanted;
  Database(copy).read([&](Sql& sql) { wanted = digests(sql, "SELECT DISTINCT digest FROM used_contents"); });
  progress.begin("Copying artifacts", wanted.size());
  for (const std::string& digest : wanted) {
    // A job's upload may not have arrived yet.
    if (fs::exists(path_of(digest))) copy_atomically(path_of(digest), contents_path(staging.path(), digest));
    progress.advance();
  }
  fs::rename(staging.path(), destination);
}

std::vector<std::string> RunStore::problems(Progress& progress) {
  const FileLock no_sweep(folder_ / "backup.lock", FileLock::Mode::shared);
  std::vector<std::string> found;
  std::vector<std::string> wanted;
  database_.read([&](Sql& sql) {
    found = digests(sql, "PRAGMA integrity_check");
    wanted = digests(sql, "SELECT DISTINCT digest FROM artifacts");
  });
  std::erase(found, "ok");
  progress.begin("Checking artifacts", wanted.size());
  for (const std::string& digest : wanted) {
    if (!fs::exists(path_of(digest)) || sha256_of_file(path_of(digest)) != digest)
      found.push_back(fmt::format("'{}' is missing or damaged", path_of(digest).string()));
    progress.advance();
  }
  return found;
}

}  // namespace planish
