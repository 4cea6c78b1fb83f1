// The product of rows and a packed matrix, straight from its codes.
#pragma once

#include "kernels/cuda/linear/epilogue.h"
#include "kernels/cuda/linear/matrix_pack.h"

namespace lorafleet::kernels::cuda {

// How many rows a unit of work has at most. Each size is a kernel.
enum class UnitRows : uint8_t { kFew = 8, kSome = 32, kMany = 64 };

// A block of kMany rows takes so many outputs, unless it splits the inputs.
inline constexpr int kManyRowsOuts = 256;

// Neighbours in a list of pairs that is sorted by expert.
struct alignas(16) PairUnit {
  int expert = 0;
  int first = 0;
  int count = 0;
};

// Pair p reads row p / pairs_per_row of the input, and writes row p of the output.
struct SortedPairs {
  const PairUnit* units = nullptr;
  const int* unit_count = nullptr;
  const int* pairs = nullptr;
  int pairs_per_row = 1;
};

struct ProductArgs {
  UnitRows unit_rows = UnitRows::kFew;
  int rows = 0;                // With `sorted`, a bound on unit_rows × its units.
  SortedPairs sorted;          // Without its units, every row goes through all parts.
  bool splits_inputs = false;  // With kMany: for a matrix whose outputs are too few to fill the GPU.
  int parts = 0;               // That a row goes through.

  const uint16_t* in = nullptr;
  int in_stride = 0;
  int in_part_stride = 0;  // From one part's inputs to the next one's: 0 if they are the same.
  void* out = nullptr;
  int out_stride = 0;
  bool out_in_float32 = false;
  // If set, `in` holds bytes in the weights' own coding, as round_rows writes them, and these are their
  // scales.
  const float* in_scales = nullptr;
};

// `scratch` takes the inputs of the parts that have an order, for as many units at a time as fit: one at
// least.
void multiply_packed(const Queue& queue, const PackedMatrix& matrix, const ProductArgs& args,
                     std::span<uint16_t> scratch = {});

// Writes the weights of outputs [first_out, first_out + outs) to `to`, row-major, with the inputs in their
// own order.
void dequantize(const Queue& queue, const PackedMatrix& matrix, int first_out, int outs, uint16_t* to);
// The same for rows [begin, end) of one part.
void dequantize_part(const Queue& queue, const PackedPart& part, int begin, int end, int in_cols,
                     uint16_t* to);
// Writes the entry of each row's token to `to` [rows, in_cols]. The table starts with `first_token`.
void dequantize_tokens(const Queue& queue, const SlotsView& slots, int rows, const PackedMatrix& table,
                       int first_token, uint16_t* to);

}  // namespace lorafleet::kernels::cuda
