// A warp takes one head through shared memory.
#include "kernels/cuda/attention/kv_pages.cuh"
#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/linear/heads.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

// The grid is (rows, the queries or the keys).
template <class T>
__global__ void __launch_bounds__(kThreads)
    add_up_squares(const __grid_constant__ LinearResult result, int ranks, float* squares) {
  __shared__ float warp_sums[kWarps];
  const ResultRow<T> from(result, blockIdx.x);
  const int begin = blockIdx.y == 0 ? 0 : result.part_ends[0], end = result.part_ends[blockIdx.y];
  float sum = 0;
  for (int col = begin + 8 * threadIdx.x; col < end; col += 8 * kThreads)
    sum += sum_of_squares(from.at_float32(col));
  sum = sum_block(sum, warp_sums);
  if (threadIdx.x == 0)
    squares[2 * blockIdx.x + blockIdx.y] = sum / static_cast<float>((end - begin) * ranks);
}

// Eight elements of a head, from `first` on, once it is rotated.
__device__ Floats rotated(const float* head, const RopeView& rope, bool interleaved, int row, int first) {
  const int half = rope.rotary_dim / 2;
  const float* turns = rope.turns + static_cast<int64_t>(row) * 2 * rope.head_dim;
  Floats values;
  for (int i = 0; i < 8; ++i) {
    const int element = first + i;
    values.at[i] = head[element];
    if (element >= rope.rotary_dim) continue;
    const int side = element >= half, pair = element - side * half;
    const auto at = [&](int of_side) {
      return head[interleaved ? 2 * pair + of_side : of_side * half + pair];
    };
    values.at[i] = at(side) * turns[element] + at(1 - side) * turns[rope.head_dim + element];
  }
  return values;
}

// Heads are counted as queries, then keys, then values.
template <class T>
__global__ void __launch_bounds__(kThreads)
    store_head(const SlotsView slots, const __grid_constant__ LinearResult result, const StoreKvArgs args,
               const HeadTraits traits, const HeadNorms own) {
  __shared__ float all_heads[kWarps][kMaxWideHeadDim];
  const KvView& kv = args.kv;
  const int row = blockIdx.x, warp = threadIdx.x / kWarpSize, head = blockIdx.y * kWarps + warp;
  const RowPlace place = slots.rows[row];
  if (place.slot < 0 || head >= kv.heads + (traits.modules > 1 ? 2 * kv.kv_heads : 0)) return;
  const bool is_query = head < kv.heads, is_value = head >= kv.heads + kv.kv_heads;
  const int gates_before = traits.gates != nullptr ? min(head, kv.heads) : 0;
  const int col = (head + gates_before - (is_value && traits.modules == 2 ? kv.kv_heads : 0)) * kv.head_dim;
  const auto for_own = [&](auto body) {
    for (int first = threadIdx.x % kWarpSize * 8; first < kv.head_dim; first += 8 * kWarpSize) body(first);
  };

  const ResultRow<T> from(result, row);
  float* elements = all_heads[warp];
  float squares = 0;
  for_own([&](int first) {
    const Floats values = from.at_float32(col + first);
    squares += sum_of_squares(values);
    for (int i = 0; i < 8; ++i) elements[first + i] = values.at[i];
    if (is_query && traits.gates != nullptr)
      eight_at(traits.gates, row * kv.heads + head, kv.head_dim, first) =
          pack<T>(from.at_float32(col + kv.head_dim + first));
  });
  squares = sum_lanes(squares, kWarpSize) / kv.head_dim;

  const bool spans = traits.spanned_squares != nullptr && !is_value;
  const float* weights = is_value ? nullptr : is_query ? args.query_norm : args.key_norm;
  float scale = 1;
  if (is_value ? traits.norms_values : weights != nullptr)
    scale = rsqrtf((spans ? traits.spanned_squares[2 * row + !is_query] : squares) + args.epsilon);
  const int periods = place.position / traits.growth_period;
  if (is_query) scale *= 1 + traits.query_growth * log1pf(static_cast<float>(periods));
  const RowExtras extras = own.extras.rows != nullptr ? own.extras.of(row) : RowExtras();
  const int first_weight = spans ? (is_query ? head : head - kv.heads) * kv.head_dim : 0;
  for_own([&](int first) {
    const float* factors = weights == nullptr ? nullptr
                                              : extras.norm_weight(is_query ? own.query_site : own.key_site,
                                                                   weights, first_weight + first);
    for (int i = 0; i < 8; ++i) elements[first + i] *= factors != nullptr ? scale * factors[i] : scale;
  });
  __syncwarp();

  const int page =
      slots.pages[static_cast<int64_t>(place.slot) * slots.max_pages + (place.position >> kv.page_shift)];
  for_own([&](int first) {
    const Floats values =
        rotated(elements, is_value ? RopeView{} : args.rope, traits.interleaved, row, first);
    if (is_query) {
      eight_at(args.queries, row * kv.heads + head, kv.head_dim, first) = pack<T>(values);
    } else {
      store_in_kv<T>(kv, kv_index(kv, page, head - kv.heads, place.position) + first, values);
    }
  });
}

}  // namespace

void share_of_mean_squares(const Queue& queue, int rows, const LinearResult& result, int ranks,
                           float* squares) {
  const Grid grid = {.blocks = dim3(rows, 2), .threads = kThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, add_up_squares<T>, grid, result, ranks, squares); });
}

void store_any_heads(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                     const StoreKvArgs& args, const HeadTraits& traits, const HeadNorms& own_norms) {
  const Grid grid = {.blocks = dim3(rows, divide_up(args.kv.heads + 2 * args.kv.kv_heads, kWarps)),
                     .threads = kThreads};
  with_type(queue,
            [&]<class T>(T) { launch(queue, store_head<T>, grid, slots, result, args, traits, own_norms); });
}

}  // namespace lorafleet::kernels::cuda
