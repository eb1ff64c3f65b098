#pragma once

#include <array>

#include "base/dtype.h"

// Private to the reader and the writer: where the fields that they use lie in the schema's tables.

namespace planish::litert::schema {

inline constexpr const char* identifier = "TFL3";
inline constexpr uint32_t version = 3;
/// The name of Planish's own entry among a file's metadata, and its format's version.
inline constexpr const char* record_name = "planish";
inline constexpr int record_version = 1;

constexpr uint16_t field(size_t position) { return 4 + 2 * position; }

namespace model {
inline constexpr auto version = field(0), codes = field(1), graphs = field(2), description = field(3),
                      buffers = field(4), metadata = field(6), signatures = field(7);
}
namespace graph {
inline constexpr auto tensors = field(0), inputs = field(1), outputs = field(2), operators = field(3),
                      name = field(4);
}
namespace tensor {
inline constexpr auto shape = field(0), type = field(1), buffer = field(2), name = field(3),
                      quantization = field(4), free_shape = field(7), has_rank = field(8);
}
namespace quantization {
inline constexpr auto scales = field(2), zero_points = field(3), axis = field(6);
}
namespace code {
inline constexpr auto short_number = field(0), custom = field(1), version = field(2), number = field(3);
}
namespace op {
inline constexpr auto code = field(0), inputs = field(1), outputs = field(2), table = field(3),
                      options = field(4);
}
namespace buffer {
inline constexpr auto data = field(0);
}
/// Of a metadata entry, which names a buffer, and of a signature's port, which names a tensor.
namespace entry {
inline constexpr auto name = field(0), index = field(1);
}
namespace signature {
inline constexpr auto inputs = field(0), outputs = field(1), key = field(2), graph = field(4);
}

/// By their numbers in a file.
inline constexpr std::array types{DType::float32,   DType::float16,   DType::int32,     DType::uint8,
                                  DType::int64,     DType::string,    DType::boolean,   DType::int16,
                                  DType::complex64, DType::int8,      DType::float64,   DType::complex128,
                                  DType::uint64,    DType::undefined, DType::undefined, DType::uint32,
                                  DType::uint16,    DType::int4,      DType::bfloat16};

}  // namespace planish::litert::schema
