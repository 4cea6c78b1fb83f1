// The backward pass of linear layers, with their LoRAs and epilogues, and of `combine`.
#include "worker/training/pass.h"

namespace lorafleet::worker {
namespace {

using namespace kernels;

Table undo_heads(const Pass& pass, const LinearArgs& args, const StoreKv& store) {
  const model::ModelSpec& spec = pass.setup.spec;
  const model::Rope& rope = spec.rope_of(store.rotation);
  const Table queries = pass.gradient(args.out);
  const Table gates = pass.gradient(store.gates);
  const Table y_gradient =
      pass.space.y_gradient.top(pass.rows).col_range(0, queries.cols + gates.cols + spec.kv_elements());
  pass.device.run(HeadsBack{.query_gradient = queries,
                            .gate_gradient = gates,
                            .kv_gradient = pass.kv_gradient,
                            .y = args.kept,
                            .y_gradient = y_gradient,
                            .turns = pass.space.turns.at(store.rotation),
                            .query_norm = pass.values_of(store.query_norm),
                            .key_norm = pass.values_of(store.key_norm),
                            .heads = spec.heads,
                            .kv_heads = spec.kv_heads,
                            .head_dim = spec.head_dim,
                            .pairs = store.rotation == model::Rotation::kNone ? 0 : rope.rotary_dim / 2,
                            .interleaved = rope.interleaved});
  pass.device.run(ClearRows{queries});
  pass.device.run(ClearRows{gates});
  return y_gradient;
}

Table undo_logits(const Pass& pass, const LinearArgs& args, const StoreLogits& store) {
  const Workspace& space = pass.space;
  const SumLogits summed = {args.kept.top(pass.logit_rows),
                            space.logit_sums.top(pass.logit_rows),
                            space.logit_slopes,
                            space.targets,
                            pass.setup.tp_rank.index,
                            store.multiplier,
                            store.cap};
  pass.device.run(ClearRows{summed.sums});
  pass.device.run(summed);
  pass.device.add_up(summed.sums);
  pass.device.run(LogitsBack{summed});
  return summed.y;
}

// Returns the gradient of y.
Table undo_epilogue(const Pass& pass, const Taped& taped, const LinearArgs& args) {
  if (const auto* store = std::get_if<StoreKv>(&args.epilogue)) return undo_heads(pass, args, *store);
  if (const auto* add = std::get_if<AddAndNorm>(&args.epilogue))
    return undo_add_and_norm(pass, taped, *add, args.out);
  if (const auto* logits = std::get_if<StoreLogits>(&args.epilogue)) return undo_logits(pass, args, *logits);
  if (const auto* store = std::get_if<Store>(&args.epilogue)) {
    if (store->add_up) pass.device.add_up(pass.gradient(args.out));
    return pass.gradient(args.out);
  }
  const Table y = args.kept.top(pass.rows);
  if (const auto* activate = std::get_if<Activate>(&args.epilogue)) {
    pass.device.run(ActivateBack{activate->activation, y, pass.gradient(args.out)});
  } else {
    pass.device.run(RouteBack{y, pass.space.routes, pass.space.weight_gradients, pass.setup.spec.experts});
  }
  return y;
}

}  // namespace

// Gradients of the weights take their rows' terms in order, so they do not depend on how rows fall into
// steps.
void undo_loras(const Pass& pass, const LinearBack& layer, std::span<const RunRows> runs) {
  int first_col = 0;
  for (const model::Module module : modules_of(pass.setup.spec, layer.linear)) {
    const int outputs = rank_shape_of(pass.setup.spec, module, pass.setup.tp_rank).out;
    std::vector<TableProduct> narrow;
    std::vector<TableProduct> wide;
    for (const RunRows& own : runs) {
      const std::optional<TrainedRun::Slices> lora = own.run->find(layer.layer, module, own.expert);
      if (!lora) continue;
      const int rank = lora->a.rows;
      const float scale = own.run->scale();
      const Table in = layer.in.row_range(own.first, own.count);
      const Table y_gradient = layer.y_gradient.row_range(own.first, own.count).col_range(first_col, outputs);
      const Table shrunk = pass.space.shrunk.row_range(own.first, own.count).col_range(0, rank);
      const Table shrunk_gradient =
          pass.space.shrunk_gradient.row_range(own.first, own.count).col_range(0, rank);
      if (lora->is_first) narrow.push_back({as_is(in), transposed(lora->a), shrunk, in.cols, false, scale});
      narrow.push_back({as_is(y_gradient), transposed(lora->b), shrunk_gradient, outputs, !lora->is_first,
                        lora->is_last ? scale : 1});
      wide.push_back({transposed(shrunk), as_is(y_gradient), lora->b_gradient, own.count, true});
      if (!lora->is_last) continue;
      wide.push_back({transposed(shrunk_gradient), as_is(in), lora->a_gradient, own.count, true});
      wide.push_back({as_is(shrunk_gradient), as_is(lora->a),
                      layer.in_gradient.row_range(own.first, own.count), rank, true});
    }
    pass.device.multiply(narrow);
    pass.device.multiply(wide);
    first_col += outputs;
  }
}

Table undo_add_and_norm(const Pass& pass, const Taped& taped, const AddAndNorm& add, const Rows* out) {
  const Table residual = pass.gradient(add.residual);
  pass.device.run(
      NormBack{pass.values_of(add.norm), taped.after.at(add.residual), pass.gradient(out), residual});
  if (add.multiplier == 1 && !pass.setup.parallel()) return residual;
  const Table y_gradient = {pass.space.y_gradient.data, residual.rows, residual.cols, residual.stride};
  pass.device.run(CopyRows{.from = residual, .to = y_gradient, .factor = add.multiplier});
  pass.device.add_up(y_gradient);
  return y_gradient;
}

void undo(Pass& pass, const Taped& taped, const LinearArgs& args) {
  const bool is_head = traits_of(args.linear).on_logit_rows;
  const Table y_gradient = undo_epilogue(pass, taped, args);
  const Table in_gradient = pass.gradient(args.in).top(y_gradient.rows);
  pass.device.multiply_back(*args.weight, 0, y_gradient, in_gradient, pass.space.back_scratch);
  undo_loras(pass, {args.layer, args.linear, taped.before.at(args.in), y_gradient, in_gradient},
             is_head ? pass.logit_runs : pass.runs);
  if (std::holds_alternative<Store>(args.epilogue)) pass.device.run(ClearRows{y_gradient});
}

void undo(Pass& pass, const Taped& taped, const CombineArgs& args) {
  const Table out = pass.gradient(args.out);
  if (args.normed != nullptr) {
    const Table values = args.next_norm.weight != nullptr ? taped.after.at(args.out) : out;
    pass.device.run(NormBack{pass.values_of(args.next_norm), values, pass.gradient(args.normed), out});
  }
  const Table gradient = pass.space.y_gradient.top(pass.rows).col_range(0, out.cols);
  pass.device.run(CopyRows{out, gradient});
  pass.device.run(ClearRows{out});
  if (args.added != nullptr)
    pass.device.run(CopyRows{gradient, pass.gradient(args.added), true, args.added_multiplier});
  pass.device.run(CombineBack{.gradient = gradient,
                              .in = pass.copy_in(taped.before, args.in.rows),
                              .in_gradient = pass.gradient(args.in.rows),
                              .norm = pass.values_of(args.norm),
                              .norm_cols = args.norm_cols == 0 ? out.cols : args.norm_cols,
                              .multiplier = args.multiplier,
                              .gate = pass.copy_in(taped.before, args.gate.rows),
                              .gate_gradient = pass.gradient(args.gate.rows),
                              .gate_order = args.gate.order,
                              .activation = args.activation});
}

}  // namespace lorafleet::worker
