// A linear layer's input as the checkpoint smooths or rotates it and --quantize-activations rounds it, and
// its products with the weights.
#pragma once

#include "kernels/cpu/device/processor.h"
#include "kernels/cpu/linear/gemm.h"

namespace lorafleet::kernels::cpu {

// One row in whole numbers, for integer weights whose inputs are in order.
struct IntegerRow {
  float scale;
  // Four bytes a word with VNNI, and otherwise two 16-bit numbers. A word has the inputs of the weights that
  // one shift and one mask take from a word of codes.
  int32_t* words;
  int32_t* totals;  // Of the numbers in each stretch of inputs.
};

class RoundedRows {
 public:
  RoundedRows(int capacity, int most_cols);

  // Before a layer's rows are taken. `weight` must last until the next call.
  void begin(const CpuMatrix& weight);
  // Threads may take different rows at once.
  void take(const float* from, int row);

  // The rows that were taken are whole numbers, or else floats that are padded to whole lines.
  bool in_integers() const { return in_integers_; }
  InputRows floats(RowRange rows) const { return {floats_of(rows.first), stride_, rows.count}; }
  // As multiply_panel, with rows of whole numbers.
  void multiply(RowRange rows, const Panel& panel, float* sums) const;

  size_t bytes() const { return words_.bytes(); }

 private:
  float* floats_of(int row) const { return reinterpret_cast<float*>(&words_[row * stride_]); }

  bool in_bytes_ = has_byte_products();
  MappedArray<int32_t> words_;  // An IntegerRow's, or else a row's rounded values in float32.
  std::vector<IntegerRow> rows_;
  const CpuMatrix* weight_ = nullptr;
  size_t stride_ = 0;
  bool in_integers_ = false;
};

}  // namespace lorafleet::kernels::cpu
