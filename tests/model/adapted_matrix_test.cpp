// W + scale × B A, at a size that several threads share.
#include "adapter/lower/adapted_matrix.h"

#include <gtest/gtest.h>

#include <cmath>

namespace lorafleet::model {
namespace {

TEST(AdaptedMatrix, ALargeOneHasEveryRowAndItsColumnNorms) {
  constexpr int kRows = 3001;
  constexpr int kCols = 1003;
  constexpr int kRank = 9;
  // W[row, col] = col, A is all ones and B[row, :] = row.
  std::vector<float> counting(kRows);
  for (int i = 0; i < kRows; ++i) counting[i] = static_cast<float>(i);
  const std::byte* data = std::as_bytes(std::span(counting)).data();
  const LoraMatrices lora = {.a = {data + sizeof(float), DType::kFloat32, kRank, kCols, 0, 0},
                             .b = {data, DType::kFloat32, kRows, kRank, 1, 0}};
  const AdaptedMatrix matrix({data, DType::kFloat32, kRows, kCols, 0, 1}, {}, &lora, 2);

  std::vector<float> lasts(kRows);
  matrix.for_each_row([&](int64_t row, std::span<float> values) { lasts[row] += values.back(); });
  double squares = 0;
  for (int row = 0; row < kRows; ++row) {
    ASSERT_EQ(lasts[row], kCols - 1 + 2 * kRank * row);
    squares += double{lasts[row]} * lasts[row];
  }
  EXPECT_FLOAT_EQ(matrix.column_norms().back(), std::sqrt(squares));
}

}  // namespace
}  // namespace lorafleet::model
