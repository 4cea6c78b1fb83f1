// All products are joined along their rank into one, which is computed a few rows at a time in registers.
#include "adapter/merge/fold.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "adapter/lower/precompute.h"
#include "base/threads/parallel.h"

namespace lorafleet::model {
namespace {

using Lanes = float __attribute__((vector_size(16)));

// The sums of 4 rows × 8 columns fill half the registers of the plainest x86-64.
constexpr int64_t kFoldLanes = 4;
constexpr int64_t kTileRows = 4;
constexpr int64_t kPanelCols = 2 * kFoldLanes;
constexpr int64_t kBandRows = 16;  // They share each read of a panel.

// Calls work(first_row, rows) for each band.
template <class Work>
void for_each_band(int64_t rows, int64_t cols, const Work& work) {
  parallel_for((rows + kBandRows - 1) / kBandRows, threads_for(rows * cols),
               [&](int64_t band) { work(band * kBandRows, std::min(kBandRows, rows - band * kBandRows)); });
}

class JoinedProducts {
 public:
  JoinedProducts(const std::vector<LoraProduct>& products, int64_t cols) : products_(products), cols_(cols) {
    for (const LoraProduct& product : products) lora_rank_ += product.right.rows;
    const int64_t panels = (cols + kPanelCols - 1) / kPanelCols;
    right_.resize(panels * lora_rank_ * kPanelCols);
    std::vector<float> row(panels * kPanelCols);
    int64_t k = 0;
    for (const LoraProduct& product : products) {
      for (int64_t i = 0; i < product.right.rows; ++i, ++k) {
        product.right.read_row(i, row.data(), DType::kFloat32);
        for (int64_t panel = 0; panel < panels; ++panel)
          std::copy_n(&row[panel * kPanelCols], kPanelCols, &right_[(panel * lora_rank_ + k) * kPanelCols]);
      }
    }
  }

  void add_to_band(float* band, int64_t first_row, int64_t rows) const {
    if (lora_rank_ == 0) return;
    const std::vector<float> left = left_of_band(first_row, rows);
    for (int64_t col = 0; col < cols_; col += kPanelCols) {
      for (int64_t row = 0; row < rows; row += kTileRows) {
        add_tile(&left[row * lora_rank_], &right_[col * lora_rank_], band + row * cols_ + col,
                 std::min(kTileRows, rows - row), std::min(kPanelCols, cols_ - col));
      }
    }
  }

 private:
  // [kBandRows, lora_rank], scaled.
  std::vector<float> left_of_band(int64_t first_row, int64_t rows) const {
    std::vector<float> left(kBandRows * lora_rank_);
    float* next = left.data();
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      for (const LoraProduct& product : products_) {
        product.left.read_row(row, next, DType::kFloat32);
        for (int64_t k = 0; k < product.left.cols; ++k) *next++ *= product.scale;
      }
    }
    return left;
  }

  void add_tile(const float* left, const float* panel, float* out, int64_t rows, int64_t cols) const {
    std::array<Lanes, kTileRows> low = {};
    std::array<Lanes, kTileRows> high = {};
    for (int64_t k = 0; k < lora_rank_; ++k) {
      const Lanes right_low = load(panel + k * kPanelCols);
      const Lanes right_high = load(panel + k * kPanelCols + kFoldLanes);
#pragma GCC unroll 4
      for (int64_t row = 0; row < kTileRows; ++row) {
        low[row] += left[row * lora_rank_ + k] * right_low;
        high[row] += left[row * lora_rank_ + k] * right_high;
      }
    }
#pragma GCC unroll 4
    for (int64_t row = 0; row < kTileRows; ++row) {
      if (row >= rows) break;
      add_lanes(out + row * cols_, low[row], cols);
      if (cols > kFoldLanes) add_lanes(out + row * cols_ + kFoldLanes, high[row], cols - kFoldLanes);
    }
  }

  static Lanes load(const float* from) {
    Lanes lanes;
    std::memcpy(&lanes, from, sizeof(lanes));
    return lanes;
  }

  static void add_lanes(float* out, Lanes sums, int64_t room) {
    if (room >= kFoldLanes) {
      sums += load(out);
      std::memcpy(out, &sums, sizeof(sums));
    } else {
      for (int64_t lane = 0; lane < room; ++lane) out[lane] += sums[lane];
    }
  }

  const std::vector<LoraProduct>& products_;
  int64_t cols_;
  int64_t lora_rank_ = 0;
  std::vector<float> right_;  // [panels, lora_rank, kPanelCols], padded with zeros.
};

// Zeros have no direction, and stay zeros.
float gain_of(float wanted_norm, double squares) {
  return squares > 0 ? static_cast<float>(wanted_norm / std::sqrt(squares)) : 0;
}

void stretch_row(float* row, int64_t cols, float norm) {
  double squares = 0;
  for (int64_t col = 0; col < cols; ++col) squares += static_cast<double>(row[col]) * row[col];
  const float gain = gain_of(norm, squares);
  for (int64_t col = 0; col < cols; ++col) row[col] *= gain;
}

void stretch_columns(float* matrix, int64_t rows, std::vector<float> norms) {
  const int64_t cols = std::ssize(norms);
  std::vector<double> squares(cols);
  for (const float* row = matrix; row < matrix + rows * cols; row += cols) {
    for (int64_t col = 0; col < cols; ++col) squares[col] += static_cast<double>(row[col]) * row[col];
  }
  std::vector<float>& gains = norms;
  for (int64_t col = 0; col < cols; ++col) gains[col] = gain_of(norms[col], squares[col]);
  for (float* row = matrix; row < matrix + rows * cols; row += cols) {
    for (int64_t col = 0; col < cols; ++col) row[col] *= gains[col];
  }
}

}  // namespace

HeldTensor folded(const Fold& fold) {
  if (fold.rows.tokens.empty() && fold.products.empty()) return {fold.start};
  const int64_t rows = fold.start.rows;
  const int64_t cols = fold.start.cols;
  std::vector<int> replacing(rows, -1);  // By row: which of fold.rows takes its place.
  for (int i = 0; i < std::ssize(fold.rows.tokens); ++i) replacing.at(fold.rows.tokens[i]) = i;
  const JoinedProducts products(fold.products, cols);
  const std::vector<float> row_norms = fold.row_norms ? floats_of(*fold.row_norms) : std::vector<float>();

  const std::shared_ptr<float[]> storage = std::make_unique_for_overwrite<float[]>(rows * cols);
  float* const matrix = storage.get();
  for_each_band(rows, cols, [&](int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; ++row) {
      const bool is_replaced = replacing[row] >= 0;
      (is_replaced ? fold.rows.rows : fold.start)
          .read_row(is_replaced ? replacing[row] : row, matrix + row * cols, DType::kFloat32);
    }
    products.add_to_band(matrix + first * cols, first, count);
    for (int64_t row = first; fold.row_norms && row < first + count; ++row)
      stretch_row(matrix + row * cols, cols, row_norms[row]);
  });
  if (fold.column_norms) stretch_columns(matrix, rows, floats_of(*fold.column_norms));
  return {{reinterpret_cast<const std::byte*>(matrix), DType::kFloat32, rows, cols, cols}, storage};
}

}  // namespace lorafleet::model
