// Makes and compares the kernel tests' matrices.
#include "tests/kernels/table.h"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "kernels/random.h"

namespace lorafleet::kernels {
namespace {

void round_all(DType dtype, std::span<float> values) {
  std::vector<float> narrow(values.size());
  convert(values.data(), DType::kFloat32, narrow.data(), dtype, values.size());
  convert(narrow.data(), dtype, values.data(), DType::kFloat32, values.size());
}

}  // namespace

Grid::Grid(int row_count, int col_count)
    : rows(row_count), cols(col_count), values(static_cast<size_t>(row_count) * col_count) {}

Grid::Grid(std::span<const float> floats, int col_count)
    : rows(static_cast<int>(floats.size()) / col_count),
      cols(col_count),
      values(floats.begin(), floats.end()) {}

std::vector<float> Grid::floats() const { return {values.begin(), values.end()}; }

Grid Grid::slice(int first_row, int count) const {
  Grid part(count, cols);
  std::copy(row(first_row), row(first_row + count), part.row(0));
  return part;
}

Grid random_table(int rows, int cols, double mean, double deviation, DType dtype, uint64_t seed) {
  std::vector<float> values(static_cast<size_t>(rows) * cols);
  const uint64_t key = scramble(seed);
  for (int i = 0; i < std::ssize(values); ++i) {
    values[i] = mean + deviation * std::sqrt(12.0) * (draw_uniform(key, i) - 0.5);
  }
  round_all(dtype, values);
  return {values, cols};
}

double rounded_to(DType dtype, double value) {
  auto single = static_cast<float>(value);
  round_all(dtype, {&single, 1});
  return single;
}

std::string difference(const Grid& actual, const Grid& expected, double tolerance) {
  if (expected.values.empty() || actual.rows != expected.rows || actual.cols != expected.cols) {
    return fmt::format("shape {} × {}, expected {} × {}", actual.rows, actual.cols, expected.rows,
                       expected.cols);
  }
  for (int row = 0; row < expected.rows; ++row) {
    const double* wanted = expected.row(row);
    const double rms =
        std::sqrt(std::inner_product(wanted, wanted + expected.cols, wanted, 0.0) / expected.cols);
    for (int col = 0; col < expected.cols; ++col) {
      const double allowed = tolerance * (std::abs(wanted[col]) + rms);
      if (std::abs(actual.row(row)[col] - wanted[col]) <= allowed) continue;
      return fmt::format("row {} of {}, column {} of {}: {:.7g}, expected {:.7g} ± {:.2g}", row,
                         expected.rows, col, expected.cols, actual.row(row)[col], wanted[col], allowed);
    }
  }
  return {};
}

}  // namespace lorafleet::kernels
