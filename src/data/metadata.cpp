#include "data/metadata.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace planish {

void read_metadata(const Signature& model, const std::string& key,
                   const std::function<void(const Json&)>& read) {
  const auto entry = model.metadata.find(key);
  if (entry == model.metadata.end()) return;
  const auto refuse = [&](const std::exception& error) {
    fail("cannot use the model's metadata '{}': {}", key, error.what());
  };
  try {
    const Json json = Json::parse(entry->second);
    const auto version = json.at("version").get<int64_t>();
    if (version != 1) fail("it has version {}, and this Planish reads version 1", version);
    read(json);
  } catch (const Json::exception& error) {
    refuse(error);
  } catch (const Error& error) {
    refuse(error);
  }
}

}  // namespace planish
