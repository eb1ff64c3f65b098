#include <csignal>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "cli/arguments.h"
#include "cli/terminal_progress.h"

namespace planish {
namespace {

enum Status { done = 0, failed = 1, wrong_usage = 2, interrupted = 130 };

TerminalProgress progress;

// The first signal lets the job remove what it had half written; a second one ends the process at once.
void stop_on_signals() {
  for (const int number : {SIGINT, SIGTERM}) {
    std::signal(number, [](int received) {
      progress.cancel();
      std::signal(received, SIG_DFL);
    });
  }
  // A write past the file size limit then fails like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
}

void print(const std::string& text) {
  progress.clear();
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    fail_with_errno("write", "standard output");
}

Status report(std::string message, Status status, bool json) {
  std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, ' ');
  progress.clear();
  std::fputs(fmt::format("planish: error: {}\n", message).c_str(), stderr);
  if (json) std::fputs(to_text({{"error", message}}).c_str(), stdout);
  return status;
}

Status run(std::span<char*> arguments) {
  const bool json = std::ranges::count(arguments, std::string_view("--json")) > 0;
  try {
    const auto invocation = parse_arguments(arguments);
    if (!invocation) return done;
    stop_on_signals();
    const Json result = invocation->run(progress);
    print(invocation->json ? to_text(result) : invocation->render(result));
    const bool contradicted = result.value(Json::json_pointer("/verdict/contradicted"), false);
    return result.value("supported", true) && !contradicted ? done : failed;
  } catch (const UsageError& error) {
    return report(error.what(), wrong_usage, json);
  } catch (const Cancelled&) {
    return report("interrupted", interrupted, json);
  } catch (const std::bad_alloc&) {
    return report("out of memory", failed, json);
  } catch (const std::exception& error) {
    return report(error.what(), failed, json);
  }
}

}  // namespace
}  // namespace planish

int main(int count, char** arguments) { return planish::run({arguments, static_cast<size_t>(count)}); }
