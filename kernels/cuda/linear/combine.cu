// A block takes a row, and a thread eight columns at a time. Where parts of a row are normed apart, a warp
// takes each part.
#include "kernels/cuda/linear/combine.h"
#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/tensors.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 256;

// Rows of either number type. Their runs of columns are multiples of 8, or one column stands for all.
struct AnyRows {
  void* data = nullptr;
  int stride = 0;
  bool float32 = false;
  ColumnOrder order;

  template <class T>
  __device__ Floats load(int col) const {
    const int64_t place = static_cast<int64_t>(blockIdx.x) * stride + order.place_of(col);
    Floats values =
        float32 ? load_floats(static_cast<const float*>(data) + place)
                : unpack<T>(*reinterpret_cast<const uint4*>(static_cast<const uint16_t*>(data) + place));
    for (float& value : values.at) value = order.run == 1 ? values.at[0] : value;
    return values;
  }

  template <class T>
  __device__ void store(int col, const Floats& values) const {
    if (float32)
      return store_floats(static_cast<float*>(data) + static_cast<int64_t>(blockIdx.x) * stride + col,
                          values);
    eight_at(static_cast<uint16_t*>(data), blockIdx.x, stride, col) = pack<T>(values);
  }
};

struct RmsNorm {
  const float* weight = nullptr;
  float epsilon = 0;
  int site = 0;

  __device__ Floats apply(const RowExtras& extras, float mean_square, int col, Floats values) const {
    if (weight == nullptr) return values;
    const Floats weights =
        load_floats(site == Norm::kNoSite ? weight + col : extras.norm_weight(site, weight, col));
    const float scale = rsqrtf(mean_square + epsilon);
    for (int i = 0; i < 8; ++i) values.at[i] *= scale * weights.at[i];
    return values;
  }
};

struct Combination {
  AnyRows in, gate, added, out, normed;
  RmsNorm norm, next_norm;
  int cols = 0;
  int norm_cols = 0;
  float multiplier = 1;
  float added_multiplier = 1;
  model::Activation activation = model::Activation::kSigmoid;
  ExtrasView extras;  // Without rows if no adapter of the step replaces a norm.
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    combine_row(const RowPlace* rows, const __grid_constant__ Combination call) {
  __shared__ float warp_sums[2][kThreads / kWarpSize];
  if (rows[blockIdx.x].slot < 0) return;
  const RowExtras extras = call.extras.rows != nullptr ? call.extras.of(blockIdx.x) : RowExtras();
  const bool whole = call.norm_cols == call.cols;
  const int team = whole ? kThreads : kWarpSize, own_col = threadIdx.x % team * 8;
  float out_squares = 0;
  for (int first = threadIdx.x / team * call.norm_cols; first < call.cols;
       first += kThreads / team * call.norm_cols) {
    float squares = 0;
    if (call.norm.weight != nullptr) {
      for (int col = own_col; col < call.norm_cols; col += 8 * team)
        squares += sum_of_squares(call.in.load<T>(first + col));
      squares = whole ? sum_block(squares, warp_sums[0]) : sum_lanes(squares, kWarpSize);
    }
    for (int col = own_col; col < call.norm_cols; col += 8 * team) {
      Floats values = times(call.multiplier, call.norm.apply(extras, squares / call.norm_cols, col,
                                                             call.in.load<T>(first + col)));
      if (call.gate.data != nullptr) {
        const Floats gates = call.gate.load<T>(first + col);
        for (int i = 0; i < 8; ++i) values.at[i] *= activated(call.activation, gates.at[i]);
      }
      if (call.added.data != nullptr) values += times(call.added_multiplier, call.added.load<T>(first + col));
      call.out.store<T>(first + col, values);
      out_squares += sum_of_squares(values);
    }
  }
  if (call.normed.data == nullptr) return;
  out_squares = sum_block(out_squares, warp_sums[1]);
  for (int col = 8 * threadIdx.x; col < call.cols; col += 8 * kThreads)
    call.normed.store<T>(col,
                         call.next_norm.apply(extras, out_squares / call.cols, col, call.out.load<T>(col)));
}

AnyRows any_rows(const Rows* rows, ColumnOrder order = {}) {
  if (rows == nullptr) return {};
  const CudaRows& own = rows_of(rows);
  return {own.is_float32() ? static_cast<void*>(own.floats()) : own.numbers(), padded(own.cols()),
          own.is_float32(), order};
}

RmsNorm rms_norm(const Norm& norm) { return {values_of(norm.weight), norm.epsilon, norm.site}; }

}  // namespace

void combine_rows(const StepView& step, const CombineArgs& args) {
  const int cols = rows_of(args.out).cols();
  const Combination call = {
      .in = any_rows(args.in.rows, args.in.order),
      .gate = any_rows(args.gate.rows, args.gate.order),
      .added = any_rows(args.added),
      .out = any_rows(args.out),
      .normed = any_rows(args.normed),
      .norm = rms_norm(args.norm),
      .next_norm = rms_norm(args.next_norm),
      .cols = cols,
      .norm_cols = args.norm_cols == 0 ? cols : args.norm_cols,
      .multiplier = args.multiplier,
      .added_multiplier = args.added_multiplier,
      .activation = args.activation,
      .extras = step.extras.reach == model::Reach::kAll ? step.extras.view : ExtrasView{}};
  const Grid grid = {.blocks = dim3(step.bucket), .threads = kThreads};
  with_type(step.queue, [&]<class T>(T) { launch(step.queue, combine_row<T>, grid, step.slots.rows, call); });
}

}  // namespace lorafleet::kernels::cuda
