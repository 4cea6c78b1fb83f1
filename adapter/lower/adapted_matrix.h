// W + scale × B A in float32, a row at a time, for what is worked out when an adapter is loaded.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "adapter/adapter.h"

namespace lorafleet::model {

// The data that its views name must outlive it. A large matrix is walked by several threads, whose number
// follows from its shape alone, so that every host gets the same bits.
class AdaptedMatrix {
 public:
  // `rows` replace those of `weight` first. `lora` may be null.
  AdaptedMatrix(const TensorView& weight, const TokenRows& rows, const LoraMatrices* lora, float scale);

  // `visit` may change the values, and is called from several threads.
  void for_each_row(const std::function<void(int64_t row, std::span<float> values)>& visit) const;
  std::vector<float> column_norms() const;

 private:
  using ShareVisit = std::function<void(int share, int64_t row, std::span<float> values)>;

  void walk(const ShareVisit& visit) const;
  void walk_share(int share, const ShareVisit& visit) const;
  void add_lora(std::span<const float> factors, std::span<float> values) const;

  TensorView weight_;
  TensorView own_rows_;
  std::vector<int> own_row_of_;  // By row; -1 for the weight's.
  TensorView b_;
  float scale_;
  int64_t stride_;
  std::vector<float> a_;  // [lora_rank, stride]
  int shares_ = 1;
};

float norm_of(std::span<const float> values);

}  // namespace lorafleet::model
