#include "recovery/matrix.h"

#include <Eigen/Cholesky>

#include "base/parallel.h"
#include "graph/io.h"

namespace planish {
namespace {

using Eigen::Index;

constexpr Index block = 256;

std::unique_ptr<Session> load_product(bool transposed) {
  const Model model = parse_model(fmt::format(R"(<ir_version: 8, opset_import: ["" : 13]>
      product (float[?,?] a, float[?,?] b) => (float[?,?] c) {{ c = Gemm<transB = {:d}>(a, b) }})",
                                              transposed));
  return onnxruntime().load(to_image(model), {.threads = 1, .pool_memory = false});
}

Tensor as_tensor(const MatrixView& matrix) {
  if (matrix.outerStride() == matrix.cols()) {
    return Tensor::view(DType::float32, {matrix.rows(), matrix.cols()},
                        std::as_bytes(std::span(matrix.data(), matrix.size())), nullptr);
  }
  Tensor tensor = Tensor::empty(DType::float32, {matrix.rows(), matrix.cols()});
  Eigen::Map<Matrix>(tensor.mutable_values<float>().data(), matrix.rows(), matrix.cols()) = matrix;
  return tensor;
}

void for_each_block(Index size, const std::function<void(Index first, Index count)>& body) {
  const Index blocks = (size + block - 1) / block;
  // The last first: in a triangle those are the largest.
  parallel_for(blocks, [&](size_t index, size_t /*worker*/) {
    const Index first = (blocks - 1 - static_cast<Index>(index)) * block;
    body(first, std::min(block, size - first));
  });
}

Matrix product(const MatrixView& a, const MatrixView& b, bool transposed) {
  constexpr Index least_work_for_a_call = Index{1} << 17;
  if (a.rows() * b.size() < least_work_for_a_call)
    return transposed ? Matrix(a * b.transpose()) : Matrix(a * b);
  // Never destroyed: the runtime's library may be gone by the time the process ends.
  static const std::array sessions{load_product(false).release(), load_product(true).release()};
  const Tensor right = as_tensor(b);
  Matrix result(a.rows(), transposed ? b.rows() : b.cols());
  for_each_block(a.rows(), [&](Index first, Index count) {
    const Tensor part = sessions.at(transposed)->run({as_tensor(a.middleRows(first, count)), right})[0];
    result.middleRows(first, count) =
        Eigen::Map<const Matrix>(part.values<float>().data(), count, result.cols());
  });
  return result;
}

Matrix inverse_of_block(const Matrix& factor, Index first, Index count) {
  return factor.block(first, first, count, count)
      .triangularView<Eigen::Lower>()
      .solve(Matrix::Identity(count, count));
}

}  // namespace

Matrix times(const MatrixView& a, const MatrixView& b) { return product(a, b, false); }

Matrix times_transposed(const MatrixView& a, const MatrixView& b) { return product(a, b, true); }

void add_gram(Matrix& sum, const MatrixView& a) {
  for_each_block(a.rows(), [&](Index first, Index count) {
    sum.block(first, 0, count, first + count) +=
        times_transposed(a.middleRows(first, count), a.topRows(first + count));
  });
}

bool factorize(Matrix& matrix) {
  for (Index first = 0; first < matrix.rows(); first += block) {
    const Index count = std::min(block, matrix.rows() - first);
    const Index next = first + count;
    const Index rest = matrix.rows() - next;
    const Eigen::LLT<Matrix> corner(matrix.block(first, first, count, count));
    if (corner.info() != Eigen::Success) return false;
    matrix.block(first, first, count, count) = corner.matrixL();
    if (rest == 0) break;
    const Matrix panel =
        times_transposed(matrix.block(next, first, rest, count), inverse_of_block(matrix, first, count));
    matrix.block(next, first, rest, count) = panel;
    for_each_block(rest, [&](Index row, Index rows) {
      matrix.block(next + row, next, rows, row + rows) -=
          times_transposed(panel.middleRows(row, rows), panel.topRows(row + rows));
    });
  }
  return matrix.diagonal().allFinite();
}

void solve(const Matrix& factor, Matrix& right) {
  const Index size = factor.rows();
  std::vector<Matrix> inverses;
  for (Index first = 0; first < size; first += block) {
    const Index count = std::min(block, size - first);
    const Index rest = size - first - count;
    right.middleRows(first, count) =
        times(inverses.emplace_back(inverse_of_block(factor, first, count)), right.middleRows(first, count));
    right.bottomRows(rest) -=
        times(factor.block(first + count, first, rest, count), right.middleRows(first, count));
  }
  for (Index index = std::ssize(inverses); index-- > 0;) {
    const Index first = index * block;
    const Index count = inverses[index].rows();
    right.middleRows(first, count) =
        times(Matrix(inverses[index].transpose()), right.middleRows(first, count));
    right.topRows(first) -=
        times(Matrix(factor.block(first, 0, count, first).transpose()), right.middleRows(first, count));
  }
}

Matrix weight_matrix(const Kernel& kernel, const Tensor& weights) {
  const Eigen::Map<const Matrix> stored(weights.values<float>().data(), weights.shape()[0],
                                        weights.size() / weights.shape()[0]);
  return kernel.channel_axis() == 0 ? Matrix(stored) : Matrix(stored.transpose());
}

Tensor weight_tensor(const Kernel& kernel, const Matrix& matrix) {
  Tensor tensor = Tensor::empty(DType::float32, kernel.weights().shape());
  Eigen::Map<Matrix> stored(tensor.mutable_values<float>().data(), tensor.shape()[0],
                            tensor.size() / tensor.shape()[0]);
  if (kernel.channel_axis() == 0) {
    stored = matrix;
  } else {
    stored = matrix.transpose();
  }
  return tensor;
}

}  // namespace planish
