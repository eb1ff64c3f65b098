// run_model LIBRARY MODEL OPTIMIZED_MODEL: runs a model from one float tensor "x" of fixed shape to one,
// "y", as raw bytes on standard input and output, and saves the graph that ran. It needs only the C library,
// so it cross-compiles, and starts quickly in an emulator.

#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const OrtApi* api;

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "run_model: %s\n", message);
  exit(1);
}

static void check(OrtStatus* status) {
  if (status) require(0, api->GetErrorMessage(status));
}

static void* elements(OrtValue* tensor, size_t* count) {
  OrtTensorTypeAndShapeInfo* shape;
  void* data;
  check(api->GetTensorTypeAndShape(tensor, &shape));
  check(api->GetTensorShapeElementCount(shape, count));
  check(api->GetTensorMutableData(tensor, &data));
  return data;
}

static OrtValue* make_input(OrtSession* session) {
  OrtTypeInfo* type;
  const OrtTensorTypeAndShapeInfo* shape;
  size_t rank;
  check(api->SessionGetInputTypeInfo(session, 0, &type));
  check(api->CastTypeInfoToTensorInfo(type, &shape));
  check(api->GetDimensionsCount(shape, &rank));
  int64_t sizes[rank];
  check(api->GetDimensions(shape, sizes, rank));
  OrtAllocator* allocator;
  OrtValue* input;
  check(api->GetAllocatorWithDefaultOptions(&allocator));
  check(api->CreateTensorAsOrtValue(allocator, sizes, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  return input;
}

int main(int count, char** arguments) {
  require(count == 4, "usage: run_model LIBRARY MODEL OPTIMIZED_MODEL");
  void* library = dlopen(arguments[1], RTLD_LAZY);
  require(library != NULL, dlerror());
  const OrtApiBase* (*get_base)(void) = dlsym(library, "OrtGetApiBase");
  api = get_base()->GetApi(19);

  OrtEnv* environment;
  OrtSessionOptions* options;
  OrtSession* session;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "run_model", &environment));
  check(api->CreateSessionOptions(&options));
  check(api->SetIntraOpNumThreads(options, 1));
  check(api->SetOptimizedModelFilePath(options, arguments[3]));
  check(api->CreateSession(environment, arguments[2], options, &session));

  size_t size;
  OrtValue* input = make_input(session);
  void* data = elements(input, &size);
  require(fread(data, sizeof(float), size, stdin) == size, "the input is cut short");
  OrtValue* output = NULL;
  check(api->Run(session, NULL, (const char*[]){"x"}, (const OrtValue*[]){input}, 1, (const char*[]){"y"}, 1,
                 &output));
  data = elements(output, &size);
  return fwrite(data, sizeof(float), size, stdout) != size;
}
