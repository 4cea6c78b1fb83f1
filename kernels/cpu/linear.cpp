// Splits a linear layer into tasks, and routes each panel's sums to its epilogue.
#include "kernels/cpu/linear.h"

#include <algorithm>

#include "config/error.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/pack.h"

namespace lorafleet::kernels::cpu {
namespace {

// A thread keeps this many rows of the input in cache while it walks over the panels.
constexpr int kMaxTaskRows = 96;
// Whole register blocks with every instruction set.
constexpr int kTaskRowMultiple = 24;
constexpr int kRowsPerFinishTask = 4;

using PanelSums = std::array<float, size_t{kMaxTaskRows} * kLineCols>;

template <class Body>
void for_each_row(ThreadPool& threads, int rows, const Body& body) {
  threads.run(ceil_div(rows, kRowsPerFinishTask), [&](int task, int /*thread*/) {
    const int end = std::min(rows, (task + 1) * kRowsPerFinishTask);
    for (int row = task * kRowsPerFinishTask; row < end; ++row) body(row);
  });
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

LinearLayers::LinearLayers(Context& context) : context_(context), lora_(context) {
  const model::ModelSpec& spec = context.setup.spec;
  qkv_ = allocate_rows(context.setup.limits.max_rows, (spec.heads + 2 * spec.kv_heads) * spec.head_dim);
}

void LinearLayers::embed(const EmbedArgs& args) {
  const model::ModelSpec& spec = context_.setup.spec;
  for_each_row(context_.threads, context_.step.batch().rows, [&](int row) {
    const RowPlace& place = context_.step.place(row);
    float* residual = unwrap(*args.residual).row(row);
    float* out = unwrap(*args.out).row(row);
    unpack_row(unwrap(*args.tokens), place.slot->tokens[place.position], residual);
    if (args.positions != nullptr) {
      unpack_row(unwrap(*args.positions), place.position, out);
      for (int col = 0; col < spec.hidden; ++col) residual[col] += out[col];
    }
    normalize(spec, args.norm, residual, out);
  });
}

void LinearLayers::run(const LinearArgs& args) {
  const Batch& batch = context_.step.batch();
  const bool is_head = args.linear == model::Linear::kHead;
  const int rows = is_head ? static_cast<int>(batch.logit_rows.size()) : batch.rows;
  if (rows == 0) return;
  const CpuMatrix& weight = unwrap(*args.weight);
  invariant(unwrap(*args.in).cols == weight.in, "a linear layer's input is as wide as its weights");
  lora_.shrink(args.layer, args.linear, is_head ? batch.logit_segments : batch.segments, unwrap(*args.in));

  const int panels_per_task = args.linear == model::Linear::kGateUp && context_.setup.spec.gated_mlp ? 2 : 1;
  const int tasks_across = static_cast<int>(weight.panels.size()) / panels_per_task;
  const int task_rows = round_up(ceil_div(rows, ceil_div(rows, kMaxTaskRows)), kTaskRowMultiple);
  context_.threads.run(ceil_div(rows, task_rows) * tasks_across, [&](int task, int /*thread*/) {
    const int first_row = task / tasks_across * task_rows;
    compute_and_store(args, task % tasks_across * panels_per_task,
                      {first_row, std::min(task_rows, rows - first_row)});
  });
  finish_rows(args, rows);
}

void LinearLayers::compute_panel(const LinearArgs& args, int panel, RowRange rows, float* sums) const {
  const CpuMatrix& weight = unwrap(*args.weight);
  const Panel& outputs = weight.panels[panel];
  std::fill_n(sums, rows.count * kLineCols, 0.0F);
  if (const float* bias = values_of(args.bias)) {
    for (int row = 0; row < rows.count; ++row)
      std::copy_n(bias + outputs.col, outputs.cols, sums + row * kLineCols);
  }
  multiply_panel(unwrap(*args.in), rows, weight, panel, sums);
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
    add_sums(sums.data(), within(*add->residual));
  } else {
    store_sums(sums.data(), within(std::holds_alternative<StoreKv>(args.epilogue) ? *qkv_ : *args.out));
  }
}

void LinearLayers::finish_rows(const LinearArgs& args, int rows) {
  const CpuRows& out = unwrap(*args.out);
  if (const auto* add = std::get_if<AddAndNorm>(&args.epilogue)) {
    for_each_row(context_.threads, rows, [&](int row) {
      normalize(context_.setup.spec, add->norm, unwrap(*add->residual).row(row), out.row(row));
    });
  } else if (const auto* norms = std::get_if<StoreKv>(&args.epilogue)) {
    for_each_row(context_.threads, rows,
                 [&](int row) { store_kv(context_, args.layer, *norms, row, qkv_->row(row), out.row(row)); });
  }
}

void LinearLayers::poison() const {
  lora_.poison();
  qkv_->values.poison();
}

}  // namespace lorafleet::kernels::cpu
