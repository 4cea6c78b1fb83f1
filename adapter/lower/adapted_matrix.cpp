// Shares a matrix's rows among threads, and sums a block of columns at a time in vector registers.
#include "adapter/lower/adapted_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include <numeric>
#include "base/threads/parallel.h"

namespace lorafleet::model {
namespace {

constexpr int kLanes = 4;
using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;

constexpr int kBlockCols = 8 * kLanes;
constexpr int kMaxShares = 8;
constexpr int64_t kMinShareProducts = int64_t{1} << 23;

}  // namespace

AdaptedMatrix::AdaptedMatrix(const TensorView& weight, const TokenRows& rows, const LoraMatrices* lora,
                             float scale)
    : weight_(weight),
      own_rows_(rows.rows),
      own_row_of_(weight.rows, -1),
      scale_(scale),
      stride_((weight.cols + kBlockCols - 1) / kBlockCols * kBlockCols) {
  for (int index = 0; index < std::ssize(rows.tokens); ++index) own_row_of_.at(rows.tokens[index]) = index;
  if (lora != nullptr) {
    b_ = lora->b;
    a_.resize(lora->a.rows * stride_);
    for (int64_t row = 0; row < lora->a.rows; ++row)
      lora->a.read_row(row, &a_[row * stride_], DType::kFloat32);
  }
  const int64_t products = weight.rows * weight.cols * (b_.cols + 1);
  shares_ = static_cast<int>(std::clamp<int64_t>(products / kMinShareProducts, 1, kMaxShares));
}

void AdaptedMatrix::for_each_row(const std::function<void(int64_t, std::span<float>)>& visit) const {
  walk([&](int /*share*/, int64_t row, std::span<float> values) { visit(row, values); });
}

std::vector<float> AdaptedMatrix::column_norms() const {
  std::vector<std::vector<double>> squares(shares_, std::vector<double>(weight_.cols));
  walk([&](int share, int64_t /*row*/, std::span<float> values) {
    for (size_t col = 0; col < values.size(); ++col) squares[share][col] += double{values[col]} * values[col];
  });
  std::vector<float> norms(weight_.cols);
  for (size_t col = 0; col < norms.size(); ++col) {
    double total = 0;
    for (const std::vector<double>& share : squares) total += share[col];
    norms[col] = static_cast<float>(std::sqrt(total));
  }
  return norms;
}

void AdaptedMatrix::walk(const ShareVisit& visit) const {
  parallel_for(shares_, shares_, [&](int64_t share) { walk_share(static_cast<int>(share), visit); });
}

void AdaptedMatrix::walk_share(int share, const ShareVisit& visit) const {
  std::vector<float> values(stride_);
  std::vector<float> factors(b_.cols);
  for (int64_t row = weight_.rows * share / shares_; row < weight_.rows * (share + 1) / shares_; ++row) {
    const int own = own_row_of_[row];
    (own < 0 ? weight_ : own_rows_).read_row(own < 0 ? row : own, values.data(), DType::kFloat32);
    if (!factors.empty()) {
      b_.read_row(row, factors.data(), DType::kFloat32);
      add_lora(factors, values);
    }
    visit(share, row, std::span(values).first(weight_.cols));
  }
}

void AdaptedMatrix::add_lora(std::span<const float> factors, std::span<float> values) const {
  for (int64_t col = 0; col < stride_; col += kBlockCols) {
    Lanes sums[kBlockCols / kLanes] = {};
    const float* a = &a_[col];
    for (size_t lora_rank = 0; lora_rank < factors.size(); ++lora_rank) {
#pragma GCC unroll 8
      for (int i = 0; i < kBlockCols / kLanes; ++i) {
        Lanes lanes;
        std::memcpy(&lanes, a + lora_rank * stride_ + i * kLanes, sizeof(lanes));
        sums[i] += factors[lora_rank] * lanes;
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kBlockCols / kLanes; ++i) {
      Lanes lanes;
      std::memcpy(&lanes, &values[col + i * kLanes], sizeof(lanes));
      lanes += scale_ * sums[i];
      std::memcpy(&values[col + i * kLanes], &lanes, sizeof(lanes));
    }
  }
}

float norm_of(std::span<const float> values) {
  std::array<float, kBlockCols> squares = {};
  for (; values.size() >= kBlockCols; values = values.subspan(kBlockCols)) {
#pragma GCC unroll 32
    for (int i = 0; i < kBlockCols; ++i) squares[i] += values[i] * values[i];
  }
  for (size_t i = 0; i < values.size(); ++i) squares[i] += values[i] * values[i];
  return static_cast<float>(std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0)));
}

}  // namespace lorafleet::model
