#include "runtime/onnxruntime/observe.h"

#include <utility>

#include "runtime/onnxruntime/values.h"

namespace planish::ort {
namespace {

// Exceptions cannot cross the C API. In sequential mode kernels start on the thread that called run().
thread_local std::exception_ptr observer_failure;

struct Kernel {
  const Observer& observer;
  int64_t slot;
};

OrtStatus* compute(void* state, OrtKernelContext* context) {
  try {
    const Kernel& kernel = *static_cast<const Kernel*>(state);
    const auto* input = get<const OrtValue*>(api().KernelContext_GetInput, context, 0);
    const Shape shape = shape_of(input);
    const void* values = get<void*>(api().GetTensorMutableData, const_cast<OrtValue*>(input));
    kernel.observer(kernel.slot, shape, std::span(static_cast<const float*>(values), element_count(shape)));
    auto* output = get<OrtValue*>(api().KernelContext_GetOutput, context, 0, nullptr, 0);
    *static_cast<float*>(get<void*>(api().GetTensorMutableData, output)) = 0;
    return nullptr;
  } catch (...) {
    observer_failure = std::current_exception();
    return api().CreateStatus(ORT_FAIL, "the observer failed");
  }
}

OrtStatus* infer_scalar(const OrtCustomOp*, OrtShapeInferContext* context) {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  if (OrtStatus* failure = api().CreateTensorTypeAndShapeInfo(&info)) return failure;
  const Owned<OrtTensorTypeAndShapeInfo> owner(info, api().ReleaseTensorTypeAndShapeInfo);
  if (OrtStatus* failure = api().SetTensorElementType(info, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT))
    return failure;
  return api().ShapeInferContext_SetOutputTypeShape(context, 0, info);
}

}  // namespace

ObserveOperator::ObserveOperator(Observer observer)
    : OrtCustomOp{},
      observer_(std::move(observer)),
      domain_(create(api().ReleaseCustomOpDomain, api().CreateCustomOpDomain,
                     std::string(observer_domain).c_str())) {
  version = api_version;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a literal
  GetName = [](const OrtCustomOp*) { return observer_op.data(); };
  GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
  GetStartVersion = GetEndVersion = [](const OrtCustomOp*) { return 1; };
  GetInputTypeCount = GetOutputTypeCount = [](const OrtCustomOp*) -> size_t { return 1; };
  GetInputType =
      GetOutputType = [](const OrtCustomOp*, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; };
  GetInputCharacteristic =
      GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_REQUIRED; };
  GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
  InferOutputShapeFn = infer_scalar;
  CreateKernelV2 = [](const OrtCustomOp* self, const OrtApi*, const OrtKernelInfo* node, void** kernel) {
    int64_t slot = 0;
    OrtStatus* failure = api().KernelInfoGetAttribute_int64(node, "slot", &slot);
    if (failure == nullptr) *kernel = new Kernel{static_cast<const ObserveOperator*>(self)->observer_, slot};
    return failure;
  };
  KernelComputeV2 = compute;
  KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  check(api().CustomOpDomain_Add(domain_.get(), this));
}

void ObserveOperator::add_to(OrtSessionOptions* options) const {
  check(api().AddCustomOpDomain(options, domain_.get()));
}

void ObserveOperator::rethrow_failure() {
  if (observer_failure) std::rethrow_exception(std::exchange(observer_failure, nullptr));
}

}  // namespace planish::ort
