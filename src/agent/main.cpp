// The agent is two processes. The one that holds the runtime may hang or crash; the other ends it when the
// input closes, and removes the job's folder.
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "agent/server.h"
#include "base/error.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view job_prefix = "planish-job-";

volatile std::sig_atomic_t told_to_stop = 0;

// A job's folder is in use while this is held. Returns the descriptor, or -1.
int lock_job(const Path& job, int flags) {
  const int descriptor = ::open((job / "in-use").c_str(), O_RDWR | O_CLOEXEC | flags, 0600);
  if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  ::close(descriptor);
  return -1;
}

// Those that a power cut or a SIGKILL left. The user may have folders there too.
void remove_abandoned_jobs(const Path& jobs) {
  std::error_code gone;
  for (const auto& job : fs::directory_iterator(jobs, gone)) {
    if (!job.path().filename().string().starts_with(job_prefix)) continue;
    // A new one may not have been locked yet.
    if (job.last_write_time(gone) > fs::file_time_type::clock::now() - std::chrono::minutes(1)) continue;
    if (const int descriptor = lock_job(job, 0); descriptor >= 0) {
      ::close(descriptor);
      fs::remove_all(job, gone);
    }
  }
}

[[noreturn]] void work(const Path& folder, const Path& job) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_file{};
  ::setrlimit(RLIMIT_CORE, &no_core_file);
  ::setenv("TMPDIR", job.c_str(), 1);
  // Whatever a runtime prints goes to standard error.
  const int output = ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  serve(output, folder / "planish-cache", job);
}

int supervise(const Path& folder) {
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) std::signal(number, [](int) { told_to_stop = 1; });
  // It only has to interrupt poll().
  std::signal(SIGCHLD, [](int) {});
  fs::create_directories(folder / "jobs");
  remove_abandoned_jobs(folder / "jobs");
  const TemporaryFolder job(folder / "jobs", job_prefix);
  const int in_use = lock_job(job.path(), O_CREAT);

  const pid_t worker = ::fork();
  if (worker < 0) fail_with_errno("start", "the agent");
  if (worker == 0) work(folder, job.path());
  int status = 0;
  bool has_ended = false;
  for (pollfd input{STDIN_FILENO, POLLRDHUP}; !has_ended && told_to_stop == 0 && ::poll(&input, 1, 100) <= 0;)
    has_ended = ::waitpid(worker, &status, WNOHANG) == worker;
  ::kill(-worker, SIGKILL);
  if (!has_ended) {
    ::kill(worker, SIGKILL);
    ::waitpid(worker, nullptr, 0);
  }
  // NFS cannot remove a file that is open.
  ::close(in_use);
  if (told_to_stop != 0) fail("the agent was told to stop");
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  fail("the runtime crashed: {}{}", ::strsignal(WTERMSIG(status)),
       WTERMSIG(status) == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace
}  // namespace planish

int main(int count, char** arguments) {
  try {
    if (count != 2) planish::fail("Planish starts this program by itself, as: planish-agent FOLDER");
    return planish::supervise(std::filesystem::absolute(arguments[1]));
  } catch (const std::exception& error) {
    planish::say_last_words(error.what());
    return 1;
  }
}
