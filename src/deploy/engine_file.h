#pragma once

#include "base/json.h"
#include "runtime/runtime.h"

// An engine holds neither the model's metadata nor the order of its ports, so a file beside it does.

namespace planish {

/// By its extension.
bool is_engine(const Path& file);

struct EngineRecord {
  /// Of the model that it was built from. The ports have only names and element types.
  Signature signature;
  /// What to time it at, for the inputs of free size.
  InputShapes shapes;
};

Json to_json(const EngineRecord& record);
EngineRecord record_from(const Json& json);

Path record_path(const Path& engine);

/// Writes the engine and its record, and returns both files.
std::vector<Path> save_engine(const Path& engine, const Tensor& bytes, const EngineRecord& record);

/// Empty if there is none, or if it is that of another engine.
std::optional<EngineRecord> load_record(const Path& engine);

/// The engine as if it were the model that has `signature`: with its metadata, and its ports in their order.
std::unique_ptr<Session> standing_for(std::unique_ptr<Session> engine, const Signature& signature);

}  // namespace planish
