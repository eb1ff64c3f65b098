#include "runtime/litert/benchmark.h"

#include "base/error.h"
#include "runtime/text.h"

namespace planish::litert {
namespace {

constexpr std::string_view summary_mark = "Inference timings in us:";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \r"), text.size()));
  return text.substr(0, text.find_last_not_of(" \r") + 1);
}

double number_after(std::string_view text, std::string_view mark) {
  return leading_number(between(text, mark)).value_or(0);
}

[[noreturn]] void fail_as_logged(std::string_view text) {
  std::string_view last = "it printed nothing";
  for (const std::string_view line : split(text, "\n")) {
    if (mentions(line, "ERROR")) fail("benchmark_model failed: {}", trimmed(line));
    if (!trimmed(line).empty()) last = trimmed(line);
  }
  fail("benchmark_model gave no timings: {}", last);
}

// The first table of the regular runs. Older builds have one more column.
std::vector<KernelRun> read_kernels(std::string_view text) {
  const std::string_view section =
      between(text, "Info for Regular Benchmark Runs:", "Top by Computation Time");
  std::vector<std::string_view> header;
  std::vector<KernelRun> kernels;
  for (const std::string_view line : split(section, "\n")) {
    std::vector<std::string_view> cells = split(line, "\t");
    std::ranges::transform(cells, cells.begin(), trimmed);
    if (std::ranges::count(cells, "[node type]") > 0) header = cells;
    if (header.empty() || cells == header || cells.size() < header.size()) continue;
    const auto cell = [&](std::string_view title) {
      const size_t column = std::ranges::find(header, title) - header.begin();
      return column < header.size() ? cells[column] : std::string_view();
    };
    const std::string_view name = cell("[Name]");
    const size_t colon = name.rfind(':');
    // The interpreter's own steps, such as AllocateTensors/0, have no number of a node.
    if (colon == std::string_view::npos) continue;
    KernelRun kernel{.type = std::string(cell("[node type]")),
                     .ms = leading_number(cell("[avg ms]")).value_or(0) *
                           leading_number(cell("[times called]")).value_or(1)};
    if (name.starts_with('[')) {
      kernel.node =
          static_cast<size_t>(std::clamp(leading_number(name.substr(colon + 1)).value_or(0), 0.0, 1e9));
      kernel.name = name.substr(1, colon - 2);
    }
    kernels.push_back(std::move(kernel));
  }
  return kernels;
}

// The tool says so for each delegate that it was asked for, and the first gets the first pick.
std::optional<Delegation> stated_delegation(std::string_view text) {
  for (const std::string_view line : split(text, "\n")) {
    if (mentions(line, "delegate is explicitly applied"))
      return Delegation{std::string(between(line, "Though ", " delegate")), "none"};
    if (!mentions(line, "Explicitly applied ")) continue;
    const std::string name(between(line, "Explicitly applied ", " delegate"));
    if (mentions(line, "completely")) return Delegation{name, "full", 1};
    return Delegation{name, "partial", static_cast<size_t>(std::clamp(number_after(line, "w/ "), 0.0, 1e9))};
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> benchmark_flags(const BenchmarkSettings& settings, const MeasureOptions& options) {
  static const std::map<std::string, std::string> delegates{{"", "--use_xnnpack=true"},
                                                            {"none", "--use_xnnpack=false"},
                                                            {"gpu", "--use_gpu=true"},
                                                            {"nnapi", "--use_nnapi=true"}};
  if (!delegates.contains(settings.delegate))
    fail<UsageError>("the delegate '{}' is not one of: none, gpu, nnapi", settings.delegate);
  std::vector<std::string> flags{fmt::format("--num_runs={}", options.runs),
                                 fmt::format("--min_secs={}", options.seconds),
                                 // The tool would stop after 150 s, however few runs it has made.
                                 "--max_secs=86400", fmt::format("--warmup_runs={}", options.warmup_runs),
                                 "--warmup_min_secs=0", delegates.at(settings.delegate)};
  if (options.threads > 0) flags.push_back(fmt::format("--num_threads={}", options.threads));
  if (options.layers) flags.emplace_back("--enable_op_profiling=true");
  for (const std::string& argument : settings.arguments) {
    const std::string name = argument.substr(0, argument.find('=')) + "=";
    std::erase_if(flags, [&](const std::string& flag) { return flag.starts_with(name); });
  }
  flags.insert(flags.end(), settings.arguments.begin(), settings.arguments.end());
  return flags;
}

BenchmarkLog read_benchmark_log(std::string_view text, const File& file) {
  constexpr double bytes_per_mb = 1 << 20;
  const size_t end = text.find(summary_mark);
  const size_t start = text.rfind("count=", end);
  if (end == std::string_view::npos || start == std::string_view::npos ||
      mentions(text, "Benchmarking failed"))
    fail_as_logged(text);
  // The first such line is that of the warm-up. Where all runs took the same time, it has no least and most.
  const std::string_view runs = text.substr(start, text.find('\n', start) - start);
  const std::string_view summary = between(text, summary_mark);
  const double mean_us = number_after(summary, "Inference (avg): ");
  if (!(mean_us > 0)) fail_as_logged(text);
  const std::string_view memory = between(text, "(MB): init=");
  const auto of_runs = [&](std::string_view key) {
    return leading_number(between(runs, key)).value_or(mean_us);
  };
  BenchmarkLog log{.warmup_us = number_after(summary, "Warmup (avg): "),
                   .least_us = of_runs(" min="),
                   .most_us = of_runs(" max="),
                   .deviation_us = number_after(runs, " std="),
                   .init_memory_mb = leading_number(memory).value_or(0)};
  Measurement& found = log.measurement;
  found.latency = {.mean_ms = mean_us / 1000,
                   .median_ms = of_runs(" median=") / 1000,
                   .throughput_qps = 1e6 / mean_us,
                   .runs = static_cast<size_t>(std::clamp(number_after(runs, "count="), 0.0, 1e15)),
                   .is_mean_only = !mentions(runs, " median=")};
  found.load_ms = number_after(summary, "Init: ") / 1000;
  // Without a warm-up there is no such figure.
  found.first_run_ms = std::max(number_after(summary, "First inference: "), 0.0) / 1000;
  found.peak_memory_bytes =
      static_cast<size_t>(std::clamp(number_after(memory, "overall="), 0.0, 1e9) * bytes_per_mb);
  const std::vector<KernelRun> kernels = read_kernels(text);
  found.layers = attribute(file, kernels);
  found.delegation = stated_delegation(text).value_or(delegation_of(kernels));
  if (log.deviation_us > mean_us / 10) {
    found.warnings.push_back(fmt::format("the timing is noisy: the runs took from {:.3f} to {:.3f} ms",
                                         log.least_us / 1000, log.most_us / 1000));
  }
  return log;
}

}  // namespace planish::litert
