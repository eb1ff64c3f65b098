/* Stands for the CUDA driver: its memory is the host's. It refuses work without a context, and copies that
   leave their buffer. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { invalid_value = 1, invalid_device = 101, invalid_context = 201, header_bytes = 16 };

static int has_context;

static size_t* header_of(uint64_t address) { return (size_t*)(uintptr_t)(address - header_bytes); }

int cuInit(unsigned flags) { return flags == 0 ? 0 : invalid_value; }
int cuDeviceGet(int* device, int index) { return (*device = index) == 0 ? 0 : invalid_device; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = &has_context, device; }
int cuCtxSetCurrent(void* context) { return has_context = context == &has_context, 0; }
int cuStreamCreate(void** stream, unsigned flags) { return *stream = &has_context, (int)flags; }
int cuStreamSynchronize(void* stream) { return stream == &has_context ? 0 : invalid_value; }
int cuGetErrorName(int status, const char** name) {
  *name = status == invalid_device ? "CUDA_ERROR_INVALID_DEVICE" : "CUDA_ERROR_INVALID_VALUE";
  return 0;
}

int cuMemAlloc_v2(uint64_t* address, size_t size) {
  if (!has_context) return invalid_context;
  if (size == 0) return invalid_value;
  *address = (uintptr_t)malloc(header_bytes + size) + header_bytes;
  *header_of(*address) = size;
  return 0;
}

int cuMemFree_v2(uint64_t address) { return free(header_of(address)), 0; }

int cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t size) {
  return size > *header_of(to) ? invalid_value : (memcpy((void*)(uintptr_t)to, from, size), 0);
}

int cuMemcpyDtoH_v2(void* to, uint64_t from, size_t size) {
  return size > *header_of(from) ? invalid_value : (memcpy(to, (void*)(uintptr_t)from, size), 0);
}
