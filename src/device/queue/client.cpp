#include "device/queue/client.h"

#include <ranges>
#include <utility>

#include "http/crypto.h"
#include "tracking/backend.h"

namespace planish {
namespace {

http::Address require_login() {
  const auto hub = logged_in_hub();
  if (!hub) fail("the queue is a hub's; run `planish login URL` first");
  return *hub;
}

std::string file_target(const std::string& job, const std::string& name, const std::string& lease) {
  return fmt::format("/api/planish/files/{}/{}?lease={}", http::escaped(job), http::escaped(name),
                     http::escaped(lease));
}

}  // namespace

QueueClient::QueueClient(Progress& progress)
    : progress_(progress), address_(require_login()), client_(address_, 120) {}

void QueueClient::persist(const std::function<void()>& attempt) {
  constexpr std::chrono::minutes patience(1);
  std::optional<std::chrono::steady_clock::time_point> since;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(200))) {
    progress_.throw_if_cancelled();
    try {
      return attempt();
    } catch (const http::Unreachable& error) {
      if (!since) progress_.note(fmt::format("{}; trying again for a minute", error.what()));
      if (!since) since = std::chrono::steady_clock::now();
      if (std::chrono::steady_clock::now() - *since > patience) throw;
    }
  }
}

Json QueueClient::call(const std::string& endpoint, const Json& request) {
  std::string reply;
  try {
    persist([&] { reply = client_.post("/api/planish/" + endpoint, to_text(request)); });
  } catch (const http::Refusal& refusal) {
    if (refusal.status == http::missing.status && refusal.code != http::missing.code)
      fail("{} is no Planish hub, and has no queue", url());
    throw;
  }
  return Json::parse(reply);
}

void QueueClient::upload(const std::string& job, const std::string& name, std::string_view bytes,
                         const std::string& lease, Progress& transfer) {
  persist([&] { client_.put(file_target(job, name, lease), bytes, transfer); });
}

void QueueClient::download(const std::string& job, const std::string& name, const std::string& digest,
                           const std::string& lease, const Path& path, Progress& transfer) {
  persist([&] {
    OutputFile file(path);
    Sha256 found;
    const auto take = [&](std::string_view piece) {
      found.add(piece);
      file.write(piece);
    };
    client_.download(file_target(job, name, lease), take, transfer);
    if (found.hex() != digest) fail("the hub's copy of '{}' is damaged", name);
    file.commit();
  });
}

void QueueClient::cancel_quietly(const std::string& job) {
  try {
    http::Client(address_, 2).post("/api/planish/jobs/cancel", to_text({{"id", job}}));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the hub drops an upload that stalls
  }
}

std::string QueueClient::submit(const Submission& submission, const JobFiles& files, Progress& transfer) {
  const std::string job = random_id();
  std::map<std::string, size_t> sizes;
  for (const auto& [digest, bytes] : files.contents()) sizes[digest] = bytes.size();
  try {
    const std::vector<std::string> missing = call("jobs/submit", {{"id", job},
                                                                  {"board", submission.board},
                                                                  {"run", submission.run},
                                                                  {"time_limit", submission.time_limit},
                                                                  {"request", to_json(submission.request)},
                                                                  {"files", sizes}})
                                                 .at("missing");
    size_t total = 0;
    for (const std::string& digest : missing) total += sizes.at(digest);
    transfer.begin("Uploading", total);
    for (const std::string& digest : missing) upload(job, digest, files.contents().at(digest), "", transfer);
    call("jobs/ready", {{"id", job}});
  } catch (...) {
    cancel_quietly(job);
    throw;
  }
  return job;
}

Json QueueClient::wait(const std::string& job) {
  int64_t position = 0;
  size_t told = 0;
  for (;;) {
    Json found = call("jobs/wait", {{"id", job}});
    const std::string log = found.at("log");
    for (const auto line : std::views::split(
             std::string_view(log).substr(std::min(std::exchange(told, log.size()), log.size())), '\n')) {
      if (!line.empty()) progress_.note({line.begin(), line.end()});
    }
    if (const int64_t ahead = found.value("position", 0);
        std::exchange(position, ahead) != ahead && ahead > 0)
      progress_.note(
          fmt::format("your position in the queue of '{}': {}", found.at("board").get<std::string>(), ahead));
    if (found.at("state") == "done") return found;
    if (found["state"] == "cancelled") fail("job {} was cancelled", job);
    if (found["state"] == "failed")
      fail("board '{}': {}", found.at("board").get<std::string>(),
           found.at("result").at("error").get<std::string>());
  }
}

}  // namespace planish
