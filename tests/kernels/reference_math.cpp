// Each is the textbook's formula.
#include "tests/kernels/reference_math.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

namespace lorafleet::kernels {

double dot(const double* a, const double* b, int count) {
  return std::transform_reduce(a, a + count, b, 0.0);
}

void normalize(model::NormKind kind, double epsilon, const NormWeights& norm, double* values) {
  const int count = norm.weight.cols;
  const double mean = kind == model::NormKind::kLayer ? std::reduce(values, values + count) / count : 0;
  for (int i = 0; i < count; ++i) values[i] -= mean;
  const double scale = 1 / std::sqrt(dot(values, values, count) / count + epsilon);
  for (int i = 0; i < count; ++i) {
    values[i] = values[i] * scale * norm.weight.values[i] + (norm.bias.rows > 0 ? norm.bias.values[i] : 0);
  }
}

double activate(model::Activation activation, double x) {
  switch (activation) {
    case model::Activation::kSilu:
      return x / (1 + std::exp(-x));
    case model::Activation::kGelu:
      return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case model::Activation::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case model::Activation::kRelu:
      return std::max(x, 0.0);
    case model::Activation::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case model::Activation::kClamped:
      break;
  }
  throw std::logic_error("this activation needs both the gate and the up projection");
}

void softmax(std::vector<double>& scores) {
  const double highest = std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - highest);
  const double total = std::reduce(scores.begin(), scores.end());
  for (double& score : scores) score /= total;
}

std::vector<double> times(const ModuleWeights& weights, const double* in) {
  std::vector<double> out = weights.bias.values;
  for (int row = 0; row < weights.weight.rows; ++row)
    out[row] += dot(weights.weight.row(row), in, weights.weight.cols);
  return out;
}

}  // namespace lorafleet::kernels
