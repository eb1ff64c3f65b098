#include "device/transport.h"

#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sstream>
#include <utility>

#include "base/hash.h"
#include "base/installation.h"
#include "base/shell.h"

namespace planish {
namespace {

using Words = std::vector<std::string>;

constexpr Channel::Seconds longest_login{60};

// A socket's path is limited to 108 bytes, so it cannot be under PLANISH_HOME.
Path control_socket(const DeviceSettings& device) {
  const Path folder = fmt::format("/tmp/planish-ssh-{}", ::geteuid());
  ::mkdir(folder.c_str(), 0700);
  struct stat status{};
  if (::lstat(folder.c_str(), &status) != 0 || status.st_uid != ::geteuid() ||
      status.st_mode != (S_IFDIR | 0700))
    return "none";
  const std::string config = device.ssh_config.empty() ? "" : std::filesystem::absolute(device.ssh_config);
  // ssh adds a hash of the host, port and user that its configuration leads to.
  return folder / (Hasher().add(device.host()).add(config).digest().hex().substr(0, 12) + "%C");
}

Words through_ssh(const DeviceSettings& device, const Words& command) {
  Words words{"ssh", "-T"};
  if (!device.ssh_config.empty()) words.insert(words.end(), {"-F", device.ssh_config});
  for (const char* option : {"StrictHostKeyChecking=yes", "BatchMode=yes", "ConnectTimeout=20",
                             "ServerAliveInterval=10", "ServerAliveCountMax=6", "RemoteCommand=none",
                             "ClearAllForwardings=yes", "ControlMaster=auto", "ControlPersist=60"}) {
    words.insert(words.end(), {"-o", option});
  }
  words.insert(words.end(), {"-o", "ControlPath=" + control_socket(device).string(), "--",
                             fmt::format("ssh://{}", device.host()), shell_line(command)});
  return words;
}

Words through_slurm(const DeviceSettings& device, const Words& command) {
  // With a node to itself, a job is not disturbed, and the jobs of a sweep spread out.
  Words words{"srun",        "--job-name=planish", "--nodes=1", "--ntasks=1",
              "--exclusive", "--unbuffered",       "--quiet"};
  if (!device.partition.empty()) words.push_back("--partition=" + device.partition);
  if (!device.gres.empty()) words.push_back("--gres=" + device.gres);
  words.insert(words.end(), device.srun_arguments.begin(), device.srun_arguments.end());
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

// What follows the mark in the next line that has it.
std::string next_greeting(const Channel& channel, const Channel::Patience& patience) {
  constexpr size_t longest_line = 200;
  for (std::string line;;) {
    char next = 0;
    channel.read(std::as_writable_bytes(std::span(&next, 1)), patience);
    if (next == '\n' && line.starts_with(greeting_mark)) return line.substr(greeting_mark.size());
    if (next == '\n') line.clear();
    if (next != '\n' && line.size() < longest_line) line += next;
  }
}

Path agent_for(const std::string& architecture) {
  const bool is_known = architecture == "x86_64" || architecture == "aarch64";
  Path agent = installation_prefix() / "libexec/planish" / (is_known ? architecture : "") / "planish-agent";
  if (!is_known || !std::filesystem::exists(agent))
    fail("this Planish has no agent for {:?}; it can have one for x86_64 and one for aarch64", architecture);
  return agent;
}

// As the device's shell reads it.
std::string folder_word(const DeviceSettings& device) {
  const std::string folder = device.folder.empty() ? "~/.cache/planish" : device.folder;
  if (folder.starts_with("~/")) return "\"$HOME\"/" + shell_line(Words{folder.substr(2)});
  return shell_line(Words{folder.starts_with('/') ? folder : "./" + folder});
}

}  // namespace

Words shell_command(const DeviceSettings& device) {
  // The login shell may be any, so this is all that it gets to see. What depends on settings follows on the
  // input.
  Words command{
      "sh", "-c",
      fmt::format(R"(echo; echo {}$(uname -m); while read -r line; do eval "$line"; done)", greeting_mark)};
  if (device.scheme() == "slurm") command = through_slurm(device, command);
  return device.host().empty() ? command : through_ssh(device, command);
}

void start_agent(const DeviceSettings& device, Channel& channel, Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  bool may_be_queued = device.scheme() == "slurm";
  bool has_told = false;
  const Channel::Patience patience = [&](Channel::Seconds silence) {
    if (progress.is_cancelled()) throw Cancelled();
    if (!may_be_queued && silence > longest_login)
      fail("it has not answered for {:g} s", longest_login.count());
    if (may_be_queued && std::chrono::steady_clock::now() - start > std::chrono::seconds(2) &&
        !std::exchange(has_told, true))
      progress.note("waiting in Slurm's queue; `squeue` shows the jobs ahead");
  };
  const auto tell = [&](const std::string& line) {
    channel.write(std::as_bytes(std::span<const char>(line + "\n")), patience);
  };

  const std::string architecture = next_greeting(channel, patience);
  may_be_queued = false;
  const Path agent = agent_for(device.architecture.empty() ? architecture : device.architecture);
  tell("umask 077; folder=" + folder_word(device));
  if (device.scheme() == "local") {
    tell("agent=" + shell_line(Words{agent}));
  } else {
    const MappedFile program(agent);
    tell(fmt::format(
        R"sh(agent="$folder/planish-agent-{1}"; [ -x "$agent" ] && [ $(wc -c < "$agent") = {2} ] && )sh"
        "echo {0}have || echo {0}need",
        greeting_mark, Hasher().add(program.bytes()).digest().hex(), program.bytes().size()));
    if (next_greeting(channel, patience) == "need") {
      progress.begin("Copying the agent");
      // The shell may read ahead, so the program only follows once it has the whole line.
      tell(fmt::format(
          R"(part="$agent.$$"; mkdir -p "$folder" && echo {0}send && head -c {1} > "$part" && )"
          R"([ $(wc -c < "$part") = {1} ] && chmod +x "$part" && sync "$part" && mv "$part" "$agent" && echo {0}copied || )"
          R"({{ rm -f "$part"; exit 1; }})",
          greeting_mark, program.bytes().size()));
      next_greeting(channel, patience);
      channel.write(program.bytes(), patience);
      next_greeting(channel, patience);
    }
  }
  tell(fmt::format(R"(exec {} "$agent" "$folder")", shell_line(device.launcher)));
  next_greeting(channel, patience);
}

std::string explain_end(const DeviceSettings& device, const std::string& complaints) {
  const auto says = [&](std::string_view words) { return complaints.find(words) != std::string::npos; };
  Words login{"ssh", fmt::format("ssh://{}", device.host())};
  if (!device.ssh_config.empty()) login.insert(login.begin() + 1, {"-F", device.ssh_config});
  if (says("REMOTE HOST IDENTIFICATION HAS CHANGED") && says("Host key verification failed")) {
    return fmt::format(
        "its host key has changed, so it may be another machine; `{}` says how to forget the old key",
        shell_line(login));
  }
  if (says("Host key verification failed"))
    return fmt::format("its host key is not known; run `{}` once, and check the key", shell_line(login));
  if (says("Permission denied (") || says("Too many authentication failures")) {
    return fmt::format(
        "it refused the login; `{}` has to work without a password, as after ssh-copy-id or ssh-add",
        shell_line(login));
  }
  Words lines;
  std::istringstream stream(complaints);
  for (std::string line; std::getline(stream, line);) {
    std::erase_if(line, [](unsigned char c) { return c < ' '; });
    if (line.starts_with(last_words_mark)) {
      lines = {line.substr(last_words_mark.size())};
      break;
    }
    if (!line.empty()) lines.push_back(line);
  }
  const bool is_full = says("No space left") || says("quota exceeded");
  return fmt::format("{}{}", fmt::join(std::span(lines).last(std::min<size_t>(lines.size(), 2)), "; "),
                     is_full ? "; make room there, or give the device another --folder" : "");
}

}  // namespace planish
