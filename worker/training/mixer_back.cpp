// The backward pass of attention and of delta nets, a sequence at a time.
#include <algorithm>

#include "worker/training/pass.h"

namespace lorafleet::worker {
namespace {

using namespace kernels;

// Some rows of one sequence. The last two tables start at position 0.
struct AttendingRows {
  int position = 0;
  Table queries;
  Table out_gradient;
  Table query_gradient;
  Table kv;
  Table kv_gradient;
};

// A batch of each product is a KV head. The query heads of one take turns, since they add to the same
// gradients.
void undo_rows(const Pass& pass, const AttentionArgs& args, const AttendingRows& own) {
  const auto [kv_heads, size] = args.cache.heads;
  const int group = pass.setup.spec.heads / kv_heads;
  const int rows = own.queries.rows;
  const int first_key = args.window > 0 ? std::max(0, own.position + 1 - args.window) : 0;
  const int keys = own.position + rows - first_key;
  const auto half_of = [&, half = kv_heads * size, cols = size](const Table& table, int index) {
    return table.row_range(first_key, keys).col_range(index * half, cols);
  };
  const Table scores = pass.space.scores.top(kv_heads * rows).col_range(0, keys);
  const Table gradients = pass.space.score_gradients.top(kv_heads * rows).col_range(0, keys);
  const int64_t head_scores = rows * scores.stride;
  const int64_t head_queries = int64_t{group} * size;
  const float* sinks = pass.device.floats_of(args.sinks);
  for (int member = 0; member < group; ++member) {
    const Table queries = own.queries.col_range(member * size, size);
    const Table out_gradient = own.out_gradient.col_range(member * size, size);
    const TableProduct against_keys[] = {
        {as_is(queries, head_queries), transposed(half_of(own.kv, 0), size), scores.top(rows), size, false, 1,
         kv_heads, head_scores},
        {as_is(out_gradient, head_queries), transposed(half_of(own.kv, 1), size), gradients.top(rows), size,
         false, 1, kv_heads, head_scores}};
    pass.device.multiply(against_keys);
    pass.device.run(SoftmaxBack{scores, gradients, rows, own.position - first_key, args.window, args.scale,
                                args.cap, sinks != nullptr ? sinks + member : nullptr, group});
    const TableProduct to_inputs[] = {
        {transposed(gradients, head_scores), as_is(queries, head_queries), half_of(own.kv_gradient, 0), rows,
         true, 1, kv_heads, size},
        {as_is(gradients, head_scores), as_is(half_of(own.kv, 0), size),
         own.query_gradient.col_range(member * size, size), keys, true, 1, kv_heads, head_queries},
        {transposed(scores, head_scores), as_is(out_gradient, head_queries), half_of(own.kv_gradient, 1),
         rows, true, 1, kv_heads, size}};
    pass.device.multiply(to_inputs);
  }
}

StartState start_state(const Pass& pass, const PlacedPiece& piece, const model::CachePlace& cache) {
  const model::StateLayout layout = state_layout(pass.setup.spec.delta);
  return {.pages = piece.position > 0
                       ? reinterpret_cast<const float*>(pass.device.page(piece.start_state_page))
                       : nullptr,
          .page_floats = static_cast<int>(pass.setup.pages.page_bytes() / sizeof(float)),
          .first_block = cache.layer * layout.blocks,
          .key_run = pass.device.state_key_run(),
          .layout = layout};
}

}  // namespace

void undo(Pass& pass, const Taped& taped, const AttentionArgs& args) {
  const Workspace& space = pass.space;
  pass.kv_gradient = space.kv_gradient;
  for (const PlacedPiece& piece : pass.pieces) {
    const Table kv = space.kv.top(piece.position + piece.rows);
    pass.device.read_kv(piece.slot, args.cache, kv);
    const Table kv_gradient = piece.is_whole() ? space.kv_gradient.row_range(piece.first_row, piece.rows)
                                               : taped.carried.top(kv.rows);
    if (piece.is_last()) pass.device.run(ClearRows{kv_gradient});
    if (!piece.is_whole()) pass.kv_gradient = kv_gradient.row_range(piece.position, piece.rows);
    for (int first = 0; first < piece.rows; first += kAttentionBackRows) {
      const auto own = [&](const Table& table) {
        return table.row_range(piece.first_row + first, std::min(kAttentionBackRows, piece.rows - first));
      };
      undo_rows(pass, args,
                {piece.position + first, own(taped.before.at(args.queries)), own(pass.gradient(args.out)),
                 own(pass.gradient(args.queries)), kv, kv_gradient});
    }
  }
  pass.device.run(ClearRows{pass.gradient(args.out)});
}

void undo(Pass& pass, const Taped& taped, const DeltaNetArgs& args) {
  Training& device = pass.device;
  DeltaTables tables = pass.space.delta;
  tables.convolution = device.floats_of(args.convolution);
  tables.rates = device.floats_of(args.rates);
  tables.decay_bias = device.floats_of(args.decay_bias);
  for (const PlacedPiece& piece : pass.pieces) {
    const auto own = [&](const Table& table) { return table.row_range(piece.first_row, piece.rows); };
    const auto kept = [&](const Columns& columns) {
      return KeptColumns{own(taped.before.at(columns.rows)), own(pass.gradient(columns.rows)), columns.order};
    };
    tables.rows = piece.rows;
    tables.position = piece.position;
    tables.queries = kept(args.queries);
    tables.keys = kept(args.keys);
    tables.values = kept(args.values);
    tables.writes = kept(args.writes);
    tables.decays = kept(args.decays);
    tables.start = start_state(pass, piece, args.cache);
    tables.out_gradient = own(pass.gradient(args.out));
    if (!piece.is_whole()) tables.state_gradient = taped.carried;
    const Table later_sums = tables.sums.row_range(piece.rows, tables.shape.taps - 1);
    if (piece.is_last()) device.run(ClearRows{tables.state_gradient});
    piece.is_last() ? device.run(ClearRows{later_sums})
                    : device.run(CopyRows{taped.carried_sums, later_sums});
    device.run(ConvolveAgain{tables});
    device.run(StateBack{tables});
    device.run(ScalesBack{tables});
    device.run(ConvolveBack{tables});
    if (piece.position > 0) device.run(CopyRows{tables.sums, taped.carried_sums});
  }
  device.run(ClearRows{pass.gradient(args.out)});
}

}  // namespace lorafleet::worker
