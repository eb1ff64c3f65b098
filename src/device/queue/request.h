#pragma once

#include <deque>

#include "base/json.h"
#include "device/protocol/channel.h"
#include "runtime/timing.h"

// What a user may ask of a queued board. Files go by the SHA-256 of their contents.

namespace planish {

struct SentWeight {
  std::string name;
  std::string digest;
  DType dtype = DType::undefined;
  Shape shape;
};

/// A ModelFile by `main` and `files`, or else a ModelImage by `proto` and `weights`.
struct SentModel {
  std::string label;
  std::string main;
  KeyValues files;
  /// The sizes of weight files that were held back. The worker makes their contents up.
  std::map<std::string, size_t> withheld;
  std::string proto;
  std::vector<SentWeight> weights;
};

struct JobRequest {
  int version = 1;
  /// "compile", "profile" or "evaluate".
  std::string kind;
  std::string runtime;
  std::vector<SentModel> models;
  /// A message with the tensors of all feeds.
  std::string feeds;
  int threads = 0;
  CompileOptions compile;
  /// A profile has `measure` for an engine, and `timing` for ONNX models in turn.
  MeasureOptions measure;
  TimingOptions timing;
  /// A profile that first builds what it times, and reports as `planish profile` does.
  bool is_benchmark = false;
};

Json to_json(const JobRequest& request);
/// Refuses any member that a request does not have, and any value out of its range.
JobRequest parse_request(const Json& json);

/// The contents that go with a job.
class JobFiles {
 public:
  /// Each returns the digest. The bytes must outlive this.
  std::string add(std::span<const std::byte> bytes);
  std::string add(const Path& file);
  SentModel add(const Artifact& model);

  void include(const JobFiles& other) { contents_.insert(other.contents_.begin(), other.contents_.end()); }
  const std::map<std::string, std::string_view>& contents() const { return contents_; }

 private:
  std::map<std::string, std::string_view> contents_;
  std::deque<MappedFile> files_;
};

/// Lists of tensors, such as feeds, in one file.
void save_tensors(const Path& path, std::span<const Feed> lists);
std::vector<Feed> load_tensors(const Path& path);

}  // namespace planish
