#pragma once

#include <string>

#include "base/json.h"

// Each command's result, for people.

namespace planish {

std::string render_check(const Json& result);
std::string render_plan(const Json& result);
std::string render_transform(const Json& result);
std::string render_quantize(const Json& result);
std::string render_compile(const Json& result);
std::string render_profile(const Json& result);
std::string render_eval(const Json& result);
std::string render_invoke(const Json& result);
std::string render_deploy(const Json& result);
std::string render_added_device(const Json& result);
std::string render_devices(const Json& result);
std::string render_device_test(const Json& result);
std::string render_removed_device(const Json& result);

}  // namespace planish
