#pragma once

#include <array>
#include <cstdint>

#include "base/files.h"

// The part of LiteRT's C interface that Planish calls. Its package has no headers, so it is declared here.

namespace planish::litert {

using Handle = void*;
using Status = int;

struct Layout {
  /// The rank, in the lowest 7 bits.
  uint32_t flags = 0;
  std::array<int32_t, 8> sizes{};
  std::array<uint32_t, 8> strides{};
};

struct RankedType {
  int32_t element = 0;
  Layout layout;
};

struct ProfilerEvent {
  enum Kind : int32_t { builtin_operator = 2, delegate_kernel = 8 };
  const char* tag;
  int32_t kind;
  uint64_t start_us;
  uint64_t elapsed_us;
  std::array<size_t, 6> memory;
  uint64_t node;
  uint64_t graph;
  int32_t source;
};

struct Library {
  std::string version;
  Handle environment = nullptr;

  Status (*CreateModelFromBuffer)(Handle environment, const void* bytes, size_t size, Handle* model);
  void (*DestroyModel)(Handle);
  Status (*CreateOptions)(Handle* options);
  void (*DestroyOptions)(Handle);
  Status (*SetOptionsHardwareAccelerators)(Handle options, int accelerators);
  Status (*CreateOpaqueOptions)(const char* name, void* payload, void (*release)(void*), Handle* opaque);
  Status (*AddOpaqueOptions)(Handle options, Handle opaque);
  Status (*CreateCompiledModel)(Handle environment, Handle model, Handle options, Handle* compiled);
  void (*DestroyCompiledModel)(Handle);
  Status (*CompiledModelResizeInputTensor)(Handle compiled, size_t signature, size_t input, const int* sizes,
                                           size_t rank);
  Status (*GetCompiledModelOutputTensorLayouts)(Handle compiled, size_t signature, size_t count,
                                                Layout* layouts, bool update);
  Status (*CreateManagedTensorBuffer)(Handle environment, int kind, const RankedType* type, size_t bytes,
                                      Handle* buffer);
  Status (*GetTensorBufferHostMemory)(Handle buffer, void** memory);
  void (*DestroyTensorBuffer)(Handle);
  Status (*RunCompiledModel)(Handle compiled, size_t signature, size_t input_count, Handle* inputs,
                             size_t output_count, Handle* outputs);
  Status (*CompiledModelGetErrorMessages)(Handle compiled, char** messages);
  Status (*CompiledModelGetProfiler)(Handle compiled, Handle* profiler);
  Status (*StartProfiler)(Handle profiler);
  Status (*GetNumProfilerEvents)(Handle profiler, int* count);
  Status (*GetProfilerEvents)(Handle profiler, int count, ProfilerEvent* events);
};

/// `wanted` is libLiteRt.so or its folder; if empty, the default. A process loads just one.
const Library& library(const std::string& wanted);

}  // namespace planish::litert
