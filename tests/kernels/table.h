// A float64 matrix for the kernel tests: their inputs and their expected values.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lorafleet::kernels {

struct Grid {
  Grid() = default;
  Grid(int row_count, int col_count);
  Grid(std::span<const float> floats, int col_count);

  double* row(int index) { return values.data() + static_cast<size_t>(index) * cols; }
  const double* row(int index) const { return values.data() + static_cast<size_t>(index) * cols; }
  std::vector<float> floats() const;
  Grid slice(int first_row, int count) const;
  bool operator==(const Grid&) const = default;

  int rows = 0;
  int cols = 0;
  std::vector<double> values;
};

// Uniform values of that mean and standard deviation, which `dtype` holds exactly.
Grid random_table(int rows, int cols, double mean, double deviation, DType dtype, uint64_t seed);

double rounded_to(DType dtype, double value);

// Empty if each value is within tolerance × (the expected one's size + its row's root mean square). Otherwise
// it says where the first is that is not. A NaN is within no tolerance.
std::string difference(const Grid& actual, const Grid& expected, double tolerance);

}  // namespace lorafleet::kernels
