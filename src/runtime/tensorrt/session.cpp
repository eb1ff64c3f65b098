#include "runtime/tensorrt/session.h"

#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/process.h"

namespace planish::tensorrt {
namespace {

using nlohmann::json;

constexpr std::string_view runner_source =
#include "runner.py.inc"
    ;

DType shown_type(DType dtype) { return is_float(dtype) ? DType::float32 : dtype; }

std::vector<std::string> runner_command(const Path& folder, const Path& engine,
                                        const TrtexecSettings& settings) {
  constexpr std::string_view gpu_flag = "--device=";
  write_file(folder / "runner.py", runner_source);
  std::vector<std::string> words{settings.python.empty() ? "python3" : settings.python, folder / "runner.py",
                                 engine, "0"};
  for (const std::string& argument : settings.arguments) {
    if (argument.starts_with(gpu_flag)) words.back() = argument.substr(gpu_flag.size());
  }
  words.insert(words.end(), settings.plugins.begin(), settings.plugins.end());
  return words;
}

class EngineSession final : public Session {
 public:
  EngineSession(const Path& engine, std::string label, const TrtexecSettings& settings)
      : label_(std::move(label)),
        runner_(runner_command(folder_.path(), engine, settings), Process::Session::shared) {
    ports_ = receive();
    for (const json& port : ports_.at("inputs")) {
      Dims dims = to_dims(port.at("max"));
      for (size_t axis = 0; axis < dims.size(); ++axis) {
        const int64_t least = port["min"].at(axis);
        // Samples come one at a time unless the batch has a fixed size.
        if (least != dims[axis].size) dims[axis].size = axis == 0 && least > 1 ? least : -1;
      }
      signature_.inputs.push_back({port.at("name"), {shown_type(port.at("dtype")), dims}});
    }
    for (const json& port : ports_.at("outputs"))
      signature_.outputs.push_back(
          {port.at("name"), {shown_type(port.at("dtype")), to_dims(port.at("shape"))}});
  }

  const Signature& signature() const override { return signature_; }

  std::vector<Tensor> run(const Feed& feed) override {
    json shapes = json::array();
    Feed converted;
    for (const json& port : ports_.at("inputs")) {
      const Tensor& given = feed.at(converted.size());
      const Shape least = port["min"];
      const Shape most = port["max"];
      if (!std::ranges::equal(least, given.shape(), std::less_equal()) ||
          !std::ranges::equal(given.shape(), most, std::less_equal())) {
        fail("input '{}' of '{}' was built for shapes from {} to {}, found {}",
             port["name"].get<std::string>(), label_, to_string(least), to_string(most),
             to_string(given.shape()));
      }
      shapes.push_back(given.shape());
      converted.push_back(given.cast(port["dtype"]));
    }
    const std::string head = shapes.dump() + "\n";
    const std::scoped_lock lock(mutex_);
    require_alive(runner_.write(std::as_bytes(std::span(head))));
    for (const Tensor& tensor : converted) require_alive(runner_.write(tensor.bytes()));
    const json reply = receive();
    std::vector<Tensor> outputs;
    for (const json& port : ports_.at("outputs")) {
      Tensor output = Tensor::empty(port.at("dtype"), reply.at("shapes").at(outputs.size()));
      require_alive(runner_.read(output.mutable_bytes()));
      outputs.push_back(output.cast(shown_type(output.dtype())));
    }
    return outputs;
  }

  std::vector<Layer> layer_times(size_t /*warmup_runs*/) override {
    fail("only trtexec times an engine's layers");
  }

 private:
  void require_alive(bool is_alive) {
    if (is_alive) return;
    const Process::Result result = runner_.finish([] {});
    fail("the process that runs '{}' {}: {}", label_, result.ending(), runner_.complaints(400));
  }

  json receive() {
    std::string line;
    for (char next = 0; next != '\n'; line += next)
      require_alive(runner_.read(std::as_writable_bytes(std::span(&next, 1))));
    json head = json::parse(line);
    if (head.contains("error")) fail("cannot run '{}': {}", label_, head["error"].get<std::string>());
    return head;
  }

  std::string label_;
  TemporaryFolder folder_;
  Process runner_;
  json ports_;
  Signature signature_;
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Session> load_engine(const Path& engine, std::string label, const TrtexecSettings& settings) {
  return std::make_unique<EngineSession>(engine, std::move(label), settings);
}

}  // namespace planish::tensorrt
