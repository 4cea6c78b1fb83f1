// Splits a linear layer into tasks, and routes each panel's sums to its epilogue.
#include "kernels/cpu/linear.h"

#include <algorithm>

#include "config/error.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/pack.h"

namespace lorafleet::kernels::cpu {
namespace {

// Whole register blocks with every instruction set.
constexpr int kTaskRowMultiple = 24;
static_assert(kVariantUnitRows <= kMaxTaskRows);

bool needs_whole_rows(const Epilogue& epilogue) {
  return std::holds_alternative<StoreKv>(epilogue) || std::holds_alternative<StoreLatents>(epilogue) ||
         std::holds_alternative<Route>(epilogue);
}

int widest_whole_row(const model::ModelSpec& spec) {
  const int queries = spec.latent.used() ? spec.latent.query_rank : spec.heads * spec.head_dim;
  return std::max(queries + spec.kv_elements(), spec.experts.count);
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
  // An odd number of cache lines keeps neighbouring rows out of each other's cache sets.
  rows->stride = round_up(cols, kLineCols) + kHalfLine;
  rows->values = MappedArray<float>(capacity * rows->stride);
  return rows;
}

LinearLayers::LinearLayers(Context& context)
    : context_(context),
      lora_(context, 1),
      variants_(context),
      logit_variants_(context),
      whole_rows_(allocate_rows(context.setup.limits.max_rows, widest_whole_row(context.setup.spec))),
      routes_(context.setup.spec.experts, context.setup.limits.max_rows) {}

void LinearLayers::plan() {
  variants_.plan(context_.step.batch().segments);
  logit_variants_.plan(context_.step.batch().logit_segments);
  list_runs(context_.step.batch().segments, runs_);
  list_runs(context_.step.batch().logit_segments, logit_runs_);
}

void LinearLayers::embed(const EmbedArgs& args) {
  const int rows = context_.step.batch().rows;
  const RowNorms norms(variants_, kFirstNormSite, args.norm);
  const bool parallel = context_.setup.parallel();
  if (parallel) {
    for_each_row(context_.threads, rows, [&](int row) { look_up(args, row); });
    add_up_ranks(*args.residual, rows);
  }
  for_each_row(context_.threads, rows, [&](int row) {
    if (!parallel) look_up(args, row);
    normalize(context_.setup.spec, norms.of(row), unwrap(*args.residual).row(row),
              unwrap(*args.out).row(row));
  });
}

// The rank that holds the token makes the row's whole residual, and the others zeros.
void LinearLayers::look_up(const EmbedArgs& args, int row) const {
  const BackendSetup& setup = context_.setup;
  const RowPlace& place = context_.step.place(row);
  float* residual = unwrap(*args.residual).row(row);
  const model::Range own = vocab_slice(setup.spec.vocab, setup.spec.vocab, setup.tp_rank);
  const auto id = static_cast<int>(place.slot->tokens[place.position] - own.begin);
  if ((id < 0 && !setup.tp_rank.leads()) || (id >= own.size && !setup.tp_rank.is_last())) {
    std::fill_n(residual, setup.spec.hidden, 0.0F);
    return;
  }
  const bool is_extra = id >= own.size && variants_.of(row).any();
  unpack_row(unwrap(*args.tokens), is_extra ? 0 : id, residual);
  variants_.change_embedding(model::Embedding::kTokens, row, id, residual);
  if (args.positions == nullptr) return;
  float* position = unwrap(*args.out).row(row);
  unpack_row(unwrap(*args.positions), place.position, position);
  variants_.change_embedding(model::Embedding::kPositions, row, place.position, position);
  for (int col = 0; col < setup.spec.hidden; ++col) residual[col] += position[col];
}

void LinearLayers::add_up_ranks(const Rows& residual, int rows) const {
  const CpuRows& values = unwrap(residual);
  context_.setup.collectives->all_reduce(values.row(0), rows * values.stride, model::DType::kFloat32,
                                         nullptr);
}

// Rank 0 alone brings the residual and the bias to a row-parallel layer's all-reduce.
void LinearLayers::run(LinearArgs args) {
  if (std::holds_alternative<AddAndNorm>(args.epilogue) && !context_.setup.tp_rank.leads())
    args.bias = nullptr;
  const Batch& batch = context_.step.batch();
  const bool is_head = args.linear == model::Linear::kHead;
  const int rows = is_head ? static_cast<int>(batch.logit_rows.size()) : batch.rows;
  if (rows == 0) return;
  const CpuMatrix& weight = unwrap(*args.weight);
  invariant(unwrap(*args.in).cols == weight.in, "a linear layer's input is as wide as its weights");
  lora_.shrink(args.layer, args.linear, is_head ? logit_runs_ : runs_, unwrap(*args.in));

  const int panels_per_task =
      std::holds_alternative<Activate>(args.epilogue) && context_.setup.spec.gated_mlp ? 2 : 1;
  const int tasks_across = static_cast<int>(weight.panels.size()) / panels_per_task;
  const int task_rows = round_up(ceil_div(rows, ceil_div(rows, kMaxTaskRows)), kTaskRowMultiple);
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
  for (const VariantUnit& unit : logit_variants_.units()) {
    const ArrayReader own = logit_variants_.of(unit.first_row).arrays(0);
    const int vocab = own.entry(site_of(0, model::Module::kHead)).size;
    if (vocab <= base_vocab) continue;
    const RowRange rows = {unit.first_row, unit.rows};
    context_.threads.run(ceil_div(vocab - first_col, kLineCols), [&](int task, int /*thread*/) {
      const int col = first_col + task * kLineCols;
      const Panel panel = {.part_col = col, .col = col, .cols = std::min(kLineCols, vocab - col)};
      alignas(64) PanelSums sums = {};
      logit_variants_.change_panel(args, panel, rows, sums.data());
      store_sums(sums.data(), {&unwrap(*args.out), rows, col, panel.cols});
    });
  }
}

void LinearLayers::compute_panel(const LinearArgs& args, int panel, RowRange rows, float* sums) const {
  const CpuMatrix& weight = unwrap(*args.weight);
  const Panel& outputs = weight.panels[panel];
  std::fill_n(sums, rows.count * kLineCols, 0.0F);
  if (const float* bias = values_of(args.bias)) {
    for (int row = 0; row < rows.count; ++row)
      std::copy_n(bias + outputs.col, outputs.cols, sums + row * kLineCols);
  }
  multiply_panel(rows_of(unwrap(*args.in), rows), weight, outputs, sums);
  (args.linear == model::Linear::kHead ? logit_variants_ : variants_).change_panel(args, outputs, rows, sums);
  lora_.expand(outputs, rows, sums);
}

void LinearLayers::compute_and_store(const LinearArgs& args, int panel, RowRange rows) const {
  alignas(64) PanelSums sums;
  compute_panel(args, panel, rows, sums.data());
  const Panel& outputs = unwrap(*args.weight).panels[panel];
  const auto within = [&](const Rows& to) {
    return Destination{&unwrap(to), rows, outputs.col, outputs.cols};
  };

  if (std::holds_alternative<Activate>(args.epilogue)) {
    const model::ModelSpec& spec = context_.setup.spec;
    alignas(64) PanelSums up;
    if (spec.gated_mlp) compute_panel(args, panel + 1, rows, up.data());
    store_activated(spec.activation, sums.data(), spec.gated_mlp ? up.data() : nullptr, within(*args.out));
  } else if (const auto* add = std::get_if<AddAndNorm>(&args.epilogue)) {
    (context_.setup.tp_rank.leads() ? add_sums : store_sums)(sums.data(), within(*add->residual));
  } else {
    store_sums(sums.data(), within(needs_whole_rows(args.epilogue) ? *whole_rows_ : *args.out));
  }
}

void LinearLayers::add_up_and_norm(int layer, model::Linear linear, const AddAndNorm& add,
                                   const CpuRows& out) const {
  const int rows = context_.step.batch().rows;
  if (context_.setup.parallel()) add_up_ranks(*add.residual, rows);
  const RowNorms norms(variants_, norm_site_after(context_.setup.spec, layer, linear), add.norm);
  for_each_row(context_.threads, rows, [&](int row) {
    normalize(context_.setup.spec, norms.of(row), unwrap(*add.residual).row(row), out.row(row));
  });
}

void LinearLayers::finish_rows(const LinearArgs& args, int rows) {
  const auto norms_at = [&](model::NormSite site, const Vector* weight) {
    return RowNorms(variants_, site_of(args.layer, site), {weight});
  };
  if (const auto* add = std::get_if<AddAndNorm>(&args.epilogue)) {
    add_up_and_norm(args.layer, args.linear, *add, unwrap(*args.out));
  } else if (const auto* kv = std::get_if<StoreKv>(&args.epilogue)) {
    const RowNorms query = norms_at(model::NormSite::kQuery, kv->query_norm);
    const RowNorms key = norms_at(model::NormSite::kKey, kv->key_norm);
    for_each_row(context_.threads, rows, [&](int row) {
      store_kv(context_, args.layer, {query.of(row).weight, key.of(row).weight}, row, whole_rows_->row(row),
               unwrap(*args.out).row(row));
    });
  } else if (const auto* latents = std::get_if<StoreLatents>(&args.epilogue)) {
    const RowNorms query = norms_at(model::NormSite::kQuery, latents->query_norm);
    const RowNorms key = norms_at(model::NormSite::kKey, latents->kv_norm);
    for_each_row(context_.threads, rows, [&](int row) {
      store_latents(context_, args.layer, {query.of(row).weight, key.of(row).weight}, row,
                    whole_rows_->row(row), args.out ? unwrap(*args.out).row(row) : nullptr);
    });
  } else if (const auto* route = std::get_if<Route>(&args.epilogue)) {
    for_each_row(context_.threads, rows,
                 [&](int row) { routes_.choose(row, whole_rows_->row(row), values_of(route->choice_bias)); });
  }
}

void LinearLayers::poison() const {
  lora_.poison();
  whole_rows_->values.poison();
}

}  // namespace lorafleet::kernels::cpu
