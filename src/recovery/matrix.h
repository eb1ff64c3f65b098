#pragma once

// Private to this folder, since it brings in Eigen.

#include <Eigen/Core>

#include "quant/kernel.h"

namespace planish {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Vector = Eigen::VectorXf;
using Array = Eigen::ArrayXf;
using MatrixView = Eigen::Ref<const Matrix>;

inline Array to_array(std::span<const float> values) {
  return Eigen::Map<const Array>(values.data(), std::ssize(values));
}

// Eigen is compiled for the oldest processor that Planish runs on. Large products go to ONNX Runtime instead,
// which has kernels for the one at hand. All of these give the same bits on any number of threads.

/// a * b
Matrix times(const MatrixView& a, const MatrixView& b);
/// a * b'
Matrix times_transposed(const MatrixView& a, const MatrixView& b);
/// Adds a * a' to the lower triangle of `sum`; what lies above the diagonal means nothing.
void add_gram(Matrix& sum, const MatrixView& a);

/// Turns the lower triangle of a positive definite matrix into L, with L * L' the matrix. False if it is not
/// one.
bool factorize(Matrix& matrix);
/// Turns `right` into inverse(L * L') * right.
void solve(const Matrix& factor, Matrix& right);

/// A kernel's weights with a row for each output channel, and back into the layout of `kernel`.
Matrix weight_matrix(const Kernel& kernel, const Tensor& weights);
inline Matrix weight_matrix(const Kernel& kernel) { return weight_matrix(kernel, kernel.weights()); }
Tensor weight_tensor(const Kernel& kernel, const Matrix& matrix);

}  // namespace planish
