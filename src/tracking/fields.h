#pragma once

#include <optional>

#include "base/json.h"

// The members of MLflow's messages, with its limits. Each function refuses what is wrong, by name.

namespace planish {

inline constexpr size_t longest_key = 250;
inline constexpr size_t longest_param = 6000;
inline constexpr size_t longest_tag = 8000;
inline constexpr size_t longest_name = 500;
inline constexpr size_t most_points_a_batch = 1000;
inline constexpr size_t most_pairs_a_batch = 100;

// Tags with a meaning.
inline constexpr const char* parent_tag = "mlflow.parentRunId";
inline constexpr const char* name_tag = "mlflow.runName";
inline constexpr const char* type_tag = "planish.type";
/// Chosen by the client, so that a run that is sent twice is made once.
inline constexpr const char* id_tag = "planish.id";
inline constexpr const char* process_tag = "planish.process";

/// `longest` counts characters. Without a fallback, the member has to be there.
std::string_view text_field(const Json& message, const char* name, size_t longest,
                            const char* fallback = nullptr);
/// A number, or the text of one.
int64_t integer_field(const Json& message, const char* name, std::optional<int64_t> fallback = std::nullopt);
double real_field(const Json& message, const char* name);
/// Empty if the member is absent.
const Json& list_field(const Json& message, const char* name, size_t longest);
/// Not empty.
std::string_view key_field(const Json& message);

/// As MLflow writes a metric: the text "NaN", "Infinity" or "-Infinity" for what JSON lacks.
Json metric_value(double value);

/// Refuses an artifact's path that is not relative and plain.
void require_artifact_path(std::string_view path);

}  // namespace planish
