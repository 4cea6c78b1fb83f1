// Where in a row an operation finds its columns.
#pragma once

namespace lorafleet::kernels {

// They come in runs of neighbours, unless `run` is 0.
struct ColumnOrder {
  int first = 0;
  int run = 0;
  int stride = 0;  // From the start of one run to that of the next.

  constexpr int place_of(int col) const { return first + (run == 0 ? col : col / run * stride + col % run); }
};

inline constexpr ColumnOrder kFirstColumnForAll = {.run = 1};

}  // namespace lorafleet::kernels
