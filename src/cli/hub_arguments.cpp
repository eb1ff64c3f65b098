#include "cli/hub_arguments.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/render_hub.h"
#include "device/queue/client.h"
#include "hub/benchmark.h"
#include "hub/keys.h"
#include "hub/run_commands.h"
#include "hub/server.h"
#include "hub/worker.h"

namespace planish {
namespace {

struct Options {
  HubOptions hub;
  BenchmarkOptions benchmark;
  http::Address login;
  std::vector<std::string> ids;
  std::string id;
  std::string name;
  std::string board;
  std::string filter;
  std::string path;
  size_t limit = 50;
  Path output;
  bool json = false;
};

using Run = Json (*)(Options&, Progress&);

class Commands {
 public:
  Commands(CLI::App& app, Invocation& chosen) : app_(app), chosen_(chosen) {}

  void add_all() {
    add_runs(group(app_, "runs", "List, show, compare and download recorded runs", "runs list"));
    add_hub(group(app_, "hub", "Serve the recorded runs and a queue of boards to a team", "hub serve"));
    add_login();
    add_queue();
  }

 private:
  static CLI::App& group(CLI::App& parent, const std::string& name, const std::string& summary,
                         const std::string& example) {
    return *parent.add_subcommand(name, summary)
                ->require_subcommand(1)
                ->footer("Example:\n  planish " + example);
  }

  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& summary,
                const std::string& example, std::string (*render)(const Json&), Run run) {
    CLI::App& command = *parent.add_subcommand(name, summary);
    command.footer("Example:\n  planish " + example);
    command.add_flag("--json", o_->json, "Print one JSON object");
    command.callback([&command, &chosen = chosen_, o = o_, render, run] {
      if (command.get_subcommands().empty())
        chosen = {[o, run](Progress& progress) { return run(*o, progress); }, render, o->json};
    });
    return command;
  }

  template <typename T>
  static CLI::Option* option(CLI::App& command, const std::string& flag, T& value, const char* form,
                             const char* help) {
    return command.add_option(flag, value, help)->option_text(form)->required(!flag.starts_with('-'));
  }

  void add_runs(CLI::App& runs) {
    Options& o = *o_;
    CLI::App& list =
        add(runs, "list", "List the newest runs", "runs list --filter 'metrics.latency_ms < 5'", render_runs,
            [](Options& o, Progress&) { return list_runs(o.name, o.filter, o.limit); });
    option(list, "--project", o.name, "NAME", "Of this project alone");
    option(list, "--filter", o.filter, "TEXT", "In MLflow's syntax");
    option(list, "--limit", o.limit, "N", "How many (50)")->check(CLI::Range(1, 1'000'000));
    option(add(runs, "show", "Show all of one run", "runs show ID", render_run,
               [](Options& o, Progress&) { return show_run(o.id); }),
           "ID", o.id, " ", "The run");
    option(add(runs, "compare", "Set runs side by side", "runs compare ID ID", render_comparison,
               [](Options& o, Progress&) { return compare_runs(o.ids); }),
           "ID", o.ids, "...", "The runs");
    CLI::App& download =
        add(runs, "download", "Fetch a run's artifacts", "runs download ID model.onnx -o out", render_files,
            [](Options& o, Progress& progress) { return download_run(o.id, o.path, o.output, progress); });
    option(download, "ID", o.id, " ", "The run");
    option(download, "PATH", o.path, " ", "One artifact, or a folder of them")->required(false);
    option(download, "-o,--output", o.output, "DIR", "The folder to write into")->required();
    option(add(runs, "delete", "Delete a run and those below it, for good", "runs delete ID", render_deleted,
               [](Options& o, Progress&) { return delete_run(o.id); }),
           "ID", o.id, " ", "The run");
    add(runs, "sync", "Send the records that wait for the server", "runs sync", render_nothing,
        [](Options&, Progress& progress) {
          if (const size_t left = Tracker().flush(progress)) fail("{} records still wait", left);
          return Json{{"waiting", 0}};
        });
    option(add(runs, "backup", "Copy this machine's store, also while it is in use",
               "runs backup /mnt/safe/store", render_files,
               [](Options& o, Progress& progress) {
                 RunStore(default_store()).back_up(o.output, progress);
                 return Json{{"files", {o.output.string()}}};
               }),
           "DIR", o.output, " ", "A new folder");
    add(runs, "check", "Check this machine's store and its artifacts", "runs check", render_problems,
        [](Options&, Progress& progress) {
          const auto problems = RunStore(default_store()).problems(progress);
          return Json{{"problems", problems}, {"supported", problems.empty()}};
        });
  }

  void add_hub(CLI::App& hub) {
    Options& o = *o_;
    CLI::App& serve = add(
        hub, "serve", "Serve this machine's store, until Ctrl-C", "hub serve --port 8765", render_nothing,
        [](Options& o, Progress& progress) {
          serve_hub(
              o.hub, [&](const std::string& text) { (o.json ? std::cerr : std::cout) << text << std::flush; },
              progress);
          return Json::object();
        });
    option(serve, "--host", o.hub.listen.host, "ADDRESS",
           "To listen on (127.0.0.1); 0.0.0.0 lets other machines in");
    option(serve, "--port", o.hub.listen.port, "N", "8765 by default; 0 takes a free one")
        ->check(CLI::Range(0, 65535));
    auto* certificate = option(serve, "--tls-cert", o.hub.listen.certificate, "FILE",
                               "A certificate chain in PEM, for HTTPS");
    certificate->needs(
        option(serve, "--tls-key", o.hub.listen.private_key, "FILE", "Its private key")->needs(certificate));
    option(serve, "--lease", o.hub.lease_seconds, "SECONDS", "How long a worker may be silent (30)")
        ->check(CLI::Range(1.0, 3600.0));
    option(serve, "--max-artifact-gb", o.hub.largest_artifact_gb, "N", "The largest upload (20)")
        ->check(CLI::Range(0.0, 1e6));

    CLI::App& key =
        group(hub, "key", "Make, list and revoke the keys of this machine's hub", "hub key create ada");
    CLI::App& create = add(key, "create", "Make a key, and print it", "hub key create ada", render_key,
                           [](Options& o, Progress&) {
                             RunStore store(default_store());
                             return Json{{"key", create_key(store, o.name, o.board)}};
                           });
    option(create, "NAME", o.name, " ", "Whose it is; runs and jobs show that");
    option(create, "--board", o.board, "BOARD", "Makes it a worker's, which reaches only that board's jobs");
    option(add(key, "revoke", "End a key and its sessions", "hub key revoke ada", render_nothing,
               [](Options& o, Progress&) {
                 RunStore store(default_store());
                 revoke_key(store, o.name);
                 return Json{{"revoked", o.name}};
               }),
           "NAME", o.name, " ", "The key");
    add(key, "list", "List the keys' names", "hub key list", render_keys, [](Options&, Progress&) {
      RunStore store(default_store());
      Json keys = Json::array();
      for (const Caller& caller : list_keys(store))
        keys.push_back({{"name", caller.name}, {"board", caller.board}});
      return Json{{"keys", keys}};
    });
  }

  static std::string ask_for_key() {
    if (const char* given = std::getenv("PLANISH_HUB_KEY")) return given;
    std::string key;
    if (::isatty(STDIN_FILENO) == 0) {
      std::cin >> key;
    } else if (const char* typed = ::getpass("Key (none for an MLflow server without one): ")) {
      std::istringstream(typed) >> key;
    }
    return key;
  }

  void add_login() {
    CLI::App& login = add(app_, "login", "Record runs on a hub or an MLflow server from now on",
                          "login http://127.0.0.1:8765", render_login, [](Options& o, Progress&) {
                            if (o.login.key.empty()) o.login.key = ask_for_key();
                            return log_in(o.login);
                          });
    option(login, "URL", o_->login.url, " ", "The server");
    option(login, "--key", o_->login.key, "KEY", "By default it is asked for, or read from standard input");
    option(login, "--ca-cert", o_->login.authority, "FILE",
           "The certificate to trust, if the system does not");
    add(app_, "logout", "Record runs on this machine again", "logout", render_nothing,
        [](Options&, Progress&) { return save_login(std::nullopt), Json::object(); });
  }

  void add_queue() {
    Options& o = *o_;
    JobOptions& job = o.benchmark.job;
    CLI::App& worker = add(app_, "worker", "Run the hub's jobs for one board, until Ctrl-C",
                           "worker --device pi", render_nothing, [](Options& o, Progress& progress) {
                             return work(o.benchmark.job.device, o.board, progress), Json::object();
                           });
    option(worker, "--device", job.device, "D", "Where they run (this machine)");
    option(worker, "--board", o.board, "BOARD", "Its name on the hub (that of the key, or of the device)");

    CLI::App& timed = add(
        app_, "benchmark", "Build and time a model, and record the result",
        "benchmark model.onnx --device hub://orin", render_benchmark, [](Options& o, Progress& progress) {
          std::erase_if(o.benchmark.job.settings, [](const auto& setting) { return setting.second.empty(); });
          return benchmark(o.benchmark, progress);
        });
    option(timed, "MODEL", job.model, " ", "An ONNX file, float or quantized");
    option(timed, "--device", job.device, "D", "From `planish device list`, or hub://BOARD");
    option(timed, "--target", job.target, "T", "tensorrt if the device has it, else onnxruntime");
    option(timed, "--shape", job.settings["shape"], "NAME=DIMS", "As 1x3x224x224 or MIN:OPT:MAX[:TEST]")
        ->join(';');
    option(timed, "--floats", job.settings["floats"], "F", "For TensorRT: fp16 (default) or fp32");
    option(timed, "--project", o.benchmark.names.project, "NAME", "The model's name by default");
    option(timed, "--baseline", o.benchmark.names.baseline, "NAME", "The same");
    option(timed, "--experiment", o.benchmark.names.experiment, "NAME",
           "Records it as an experiment of that baseline");
    option(timed, "--seconds", o.benchmark.seconds, "S", "How long to measure (3)");
    option(timed, "--time-limit", o.benchmark.time_limit, "SECONDS", "Of a queued job (7200)")
        ->check(CLI::Range(1.0, 21600.0));
    timed.add_flag("!--no-weights", o.benchmark.sends_weights,
                   "Send the graph alone, and time it on random weights");
    timed.add_flag("!--detach", o.benchmark.waits, "Do not wait for a queued job");

    const Run list = [](Options&, Progress& progress) {
      return QueueClient(progress).call("jobs/list", Json::object());
    };
    CLI::App& jobs = add(app_, "jobs", "List the hub's jobs, wait for one, or cancel it", "jobs attach ID",
                         render_jobs, list);
    add(jobs, "list", "List those that wait or run, and the last that ended", "jobs list", render_jobs, list);
    CLI::App& waiting =
        add(jobs, "attach", "Wait for a job, and fetch its engine", "jobs attach ID", render_benchmark,
            [](Options& o, Progress& progress) { return attach(o.id, o.output, progress); });
    option(waiting, "ID", o.id, " ", "The job");
    option(waiting, "-o,--output", o.output, "FILE",
           "For the engine (where its benchmark would have put it)");
    option(add(jobs, "log", "Show a job's log", "jobs log ID", render_job,
               [](Options& o, Progress& progress) {
                 return QueueClient(progress).call("jobs/wait", {{"id", o.id}});
               }),
           "ID", o.id, " ", "The job");
    option(add(jobs, "cancel", "Cancel a job of yours", "jobs cancel ID", render_nothing,
               [](Options& o, Progress& progress) {
                 return QueueClient(progress).call("jobs/cancel", {{"id", o.id}});
               }),
           "ID", o.id, " ", "The job");
  }

  CLI::App& app_;
  Invocation& chosen_;
  std::shared_ptr<Options> o_ = std::make_shared<Options>();
};

}  // namespace

void add_hub_commands(CLI::App& app, Invocation& chosen) { Commands(app, chosen).add_all(); }

}  // namespace planish
