// Splits a linear layer into tasks, and routes each panel's sums to its epilogue.
#include "kernels/cpu/linear/linear.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/cpu/linear/epilogue.h"
#include "kernels/cpu/linear/gemm.h"
#include "kernels/cpu/linear/matrix_pack.h"

namespace lorafleet::kernels::cpu {
namespace {

static_assert(kExtrasUnitRows <= kMaxTaskRows);

bool needs_whole_rows(const Epilogue& epilogue) {
  return std::holds_alternative<StoreKv>(epilogue) || std::holds_alternative<StoreLatents>(epilogue) ||
         std::holds_alternative<Route>(epilogue);
}

// All that need whole rows have float32 outputs. Where keys are also the values, they are copied behind
// themselves.
int widest_whole_row(const model::ModelSpec& spec) {
  int widest = 0;
  for (const model::Linear linear : linears_of(spec)) {
    if (!traits_of(linear).float32_output || traits_of(linear).on_logit_rows) continue;
    const std::span<const model::Module> modules = modules_of(spec, linear);
    int outputs = spec.attention.wide_keys_are_values ? shape_of(spec, modules.back()).out : 0;
    for (const model::Module module : modules) outputs += shape_of(spec, module).out;
    widest = std::max(widest, outputs);
  }
  return widest;
}

int widest_input(const model::ModelSpec& spec) {
  int widest = 0;
  for (const model::Module module : modules_in(spec, model::Product::kLinear))
    widest = std::max(widest, shape_of(spec, module).in);
  return widest;
}

bool adds_up(const Epilogue& epilogue) {
  const auto* store = std::get_if<Store>(&epilogue);
  return std::holds_alternative<AddAndNorm>(epilogue) || (store != nullptr && store->add_up);
}

void list_runs(std::span<const Segment> segments, std::vector<LoraRun>& runs) {
  runs.clear();
  for (const Segment& segment : segments)
    runs.push_back({{segment.first_row, segment.rows}, segment.adapters});
}

}  // namespace

std::unique_ptr<CpuRows> allocate_rows(int capacity, int cols) {
  auto rows = std::make_unique<CpuRows>();
  rows->capacity = capacity;
  rows->cols = cols;
  rows->stride = odd_lines(round_up(cols, kLineCols));
  rows->values = MappedArray<float>(capacity * rows->stride);
  return rows;
}

LinearLayers::LinearLayers(Context& context)
    : context_(context),
      lora_(context, 1),
      extras_(context),
      logit_extras_(context),
      whole_rows_(allocate_rows(context.setup.limits.max_rows, widest_whole_row(context.setup.spec))),
      spanned_(context.setup.limits.max_rows),
      input_(context, std::max(context.setup.limits.max_rows, context.setup.limits.max_logit_rows),
             widest_input(context.setup.spec)),
      routes_(context.setup.spec.experts, context.setup.limits.max_rows) {}

void LinearLayers::plan() {
  extras_.plan(context_.step.batch().segments);
  logit_extras_.plan(context_.step.batch().logit_segments);
  list_runs(context_.step.batch().segments, runs_);
  list_runs(context_.step.batch().logit_segments, logit_runs_);
}

void LinearLayers::embed(const EmbedArgs& args) {
  const int rows = context_.step.batch().rows;
  const int cols = unwrap(*args.residual).cols;
  const RowNorms norms(extras_, args.norm);
  const bool parallel = context_.setup.parallel();
  if (parallel) {
    for_each_row(context_.threads, rows, [&](int row) { look_up(args, row); });
    add_up_ranks(*args.residual);
  }
  for_each_row(context_.threads, rows, [&](int row) {
    if (!parallel) look_up(args, row);
    float* residual = unwrap(*args.residual).row(row);
    multiply_by(args.multiplier, residual, cols);
    if (args.out != nullptr) normalize(norms.of(row), residual, unwrap(*args.out).row(row), cols);
  });
}

// The rank that holds the token makes the row's whole residual, and the others zeros.
void LinearLayers::look_up(const EmbedArgs& args, int row) const {
  const BackendSetup& setup = context_.setup;
  const RowPlace& place = context_.step.place(row);
  float* residual = unwrap(*args.residual).row(row);
  const Range own = vocab_slice(setup.spec.vocab, setup.spec.vocab, setup.tp_rank);
  const auto id = static_cast<int>(place.slot->tokens[place.position] - own.begin);
  if ((id < 0 && !setup.tp_rank.leads()) || (id >= own.size && !setup.tp_rank.is_last())) {
    std::fill_n(residual, unwrap(*args.residual).cols, 0.0F);
    return;
  }
  const bool is_extra = id >= own.size && extras_.of(row).any();
  unpack_row(unwrap(*args.tokens), is_extra ? 0 : id, residual);
  if (args.adapted) extras_.change_embedding(model::Embedding::kTokens, row, id, residual);
  if (args.positions == nullptr) return;
  float* position = unwrap(*args.out).row(row);
  unpack_row(unwrap(*args.positions), place.position, position);
  extras_.change_embedding(model::Embedding::kPositions, row, place.position, position);
  for (int col = 0; col < setup.spec.hidden; ++col) residual[col] += position[col];
}

void LinearLayers::add_up_ranks(const Rows& rows) const {
  if (!context_.setup.parallel()) return;
  const CpuRows& values = unwrap(rows);
  context_.setup.collectives->all_reduce(values.row(0), context_.step.batch().rows * values.stride,
                                         DType::kFloat32, nullptr);
}

// Rank 0 alone brings the residual and the bias to a row-parallel layer's all-reduce.
void LinearLayers::run(LinearArgs args) {
  if (adds_up(args.epilogue) && !context_.setup.tp_rank.leads()) args.bias = nullptr;
  const Batch& batch = context_.step.batch();
  const bool is_head = traits_of(args.linear).on_logit_rows;
  const int rows = is_head ? static_cast<int>(batch.logit_rows.size()) : batch.rows;
  if (rows == 0) return;
  const CpuMatrix& weight = unwrap(*args.weight);
  invariant(unwrap(*args.in).cols == weight.in, "a linear layer's input is as wide as its weights");
  input_.take(unwrap(*args.in), rows, weight);
  lora_.shrink(args.layer, args.linear, is_head ? logit_runs_ : runs_, input_);

  const int panels_per_task = weight.gated ? 2 : 1;
  const int tasks_across = static_cast<int>(weight.panels.size()) / panels_per_task;
  const int task_rows = round_up(ceil_div(rows, ceil_div(rows, kMaxTaskRows)), rows_per_block());
  context_.threads.run(ceil_div(rows, task_rows) * tasks_across, [&](int task, int /*thread*/) {
    const int first_row = task / tasks_across * task_rows;
    compute_and_store(args, task % tasks_across * panels_per_task,
                      {first_row, std::min(task_rows, rows - first_row)});
  });
  is_head ? add_extra_logits(args) : finish_rows(args, rows);
}

// The base's panels end with its vocabulary. These start again at the last whole one's end.
void LinearLayers::add_extra_logits(const LinearArgs& args) {
  const int base_vocab = unwrap(*args.weight).out;
  const int first_col = base_vocab / kLineCols * kLineCols;
  for (const ExtrasUnit& unit : logit_extras_.units()) {
    const ExtrasReader own = logit_extras_.of(unit.first_row).extras(0);
    const int vocab = own.entry(site_of(0, traits_of(args.linear).first)).size;
    if (vocab <= base_vocab) continue;
    const RowRange rows = {unit.first_row, unit.rows};
    context_.threads.run(ceil_div(vocab - first_col, kLineCols), [&](int task, int /*thread*/) {
      const int col = first_col + task * kLineCols;
      const Panel panel = {.part_col = col, .col = col, .cols = std::min(kLineCols, vocab - col)};
      alignas(64) PanelSums sums = {};
      logit_extras_.change_panel(args, panel, rows, sums.data());
      store_sums(sums.data(), {&unwrap(*args.out), rows, col, panel.cols});
    });
  }
}

void LinearLayers::compute_panel(const LinearArgs& args, int panel, RowRange rows, float* sums) const {
  const Panel& outputs = unwrap(*args.weight).panels[panel];
  input_.multiply(rows, outputs, args.bias != nullptr ? values_of(args.bias) + outputs.col : nullptr, sums);
  (traits_of(args.linear).on_logit_rows ? logit_extras_ : extras_).change_panel(args, outputs, rows, sums);
  lora_.expand(outputs, rows, sums);
  for (int row = 0; !args.kept.empty() && row < rows.count; ++row)
    std::copy_n(sums + row * kLineCols, outputs.cols, args.kept.row(rows.first + row) + outputs.col);
}

void LinearLayers::compute_and_store(const LinearArgs& args, int panel, RowRange rows) const {
  const Panel& outputs = unwrap(*args.weight).panels[panel];
  const auto* add = std::get_if<AddAndNorm>(&args.epilogue);
  const Rows& target = add != nullptr                    ? *add->residual
                       : needs_whole_rows(args.epilogue) ? *whole_rows_
                                                         : *args.out;
  const Destination destination = {&unwrap(target), rows, outputs.col, outputs.cols};
  for (int row = rows.first; row < rows.first + rows.count; ++row)
    prefetch_to_write(destination.to->row(row) + outputs.col, outputs.cols * sizeof(float));
  alignas(64) PanelSums sums;
  compute_panel(args, panel, rows, sums.data());

  if (const auto* activate = std::get_if<Activate>(&args.epilogue)) {
    const bool gated = unwrap(*args.weight).gated;
    alignas(64) PanelSums up;
    if (gated) compute_panel(args, panel + 1, rows, up.data());
    store_activated(activate->activation, sums.data(), gated ? up.data() : nullptr, destination);
  } else if (add != nullptr) {
    multiply_by(add->multiplier, sums.data(), rows.count * kLineCols);
    (context_.setup.tp_rank.leads() ? add_sums : store_sums)(sums.data(), destination);
  } else {
    store_sums(sums.data(), destination);
  }
}

void LinearLayers::add_up_and_norm(const AddAndNorm& add, const CpuRows& out) const {
  const int rows = context_.step.batch().rows;
  add_up_ranks(*add.residual);
  const RowNorms norms(extras_, add.norm);
  for_each_row(context_.threads, rows, [&](int row) {
    normalize(norms.of(row), unwrap(*add.residual).row(row), out.row(row), out.cols);
  });
}

void LinearLayers::store_heads(const LinearArgs& args, const StoreKv& kv) {
  const BackendSetup& setup = context_.setup;
  const int rows = context_.step.batch().rows;
  if (setup.spec.attention.norms_span_heads) {
    const auto ranks = static_cast<float>(setup.tp_rank.count);
    for_each_row(context_.threads, rows, [&](int row) {
      const auto [queries, keys] = mean_squares_of(setup.spec, whole_rows_->row(row));
      spanned_[row] = {queries / ranks, keys / ranks};
    });
    if (setup.parallel())
      setup.collectives->all_reduce(spanned_.data(), size_t{2} * rows, DType::kFloat32, nullptr);
  }
  const RowNorms query(extras_, kv.query_norm);
  const RowNorms key(extras_, kv.key_norm);
  const auto modules = static_cast<int>(modules_of(setup.spec, args.linear).size());
  for_each_row(context_.threads, rows, [&](int row) {
    store_kv(context_, {query.of(row), key.of(row), kv.cache, kv.rotation, kv.gates},
             {row, modules, whole_rows_->row(row), spanned_[row], unwrap(*args.out).row(row)});
  });
}

void LinearLayers::finish_rows(const LinearArgs& args, int rows) {
  if (const auto* add = std::get_if<AddAndNorm>(&args.epilogue)) {
    add_up_and_norm(*add, unwrap(*args.out));
  } else if (const auto* kv = std::get_if<StoreKv>(&args.epilogue)) {
    store_heads(args, *kv);
  } else if (const auto* latents = std::get_if<StoreLatents>(&args.epilogue)) {
    const RowNorms query(extras_, latents->query_norm);
    const RowNorms key(extras_, latents->kv_norm);
    for_each_row(context_.threads, rows, [&](int row) {
      store_latents(context_, {query.of(row), key.of(row), latents->cache}, row, whole_rows_->row(row),
                    args.out ? unwrap(*args.out).row(row) : nullptr);
    });
  } else if (const auto* route = std::get_if<Route>(&args.epilogue)) {
    for_each_row(context_.threads, rows, [&](int row) {
      routes_.choose(row, whole_rows_->row(row), values_of(route->choice_bias),
                     values_of(route->expert_scales));
    });
  } else if (adds_up(args.epilogue)) {
    add_up_ranks(*args.out);
  }
}

void LinearLayers::poison() const {
  lora_.poison();
  whole_rows_->values.poison();
}

}  // namespace lorafleet::kernels::cpu
