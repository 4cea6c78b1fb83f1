// Orders a linear layer's kernels over the two streams.
#include "kernels/cuda/linear/linear.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/attention/latent.h"
#include "kernels/cuda/linear/heads.h"
#include "kernels/cuda/tensors.h"
#include "kernels/cuda/training/copies.h"
#include "kernels/extras_work.h"

namespace lorafleet::kernels::cuda {
namespace {

using model::Linear;
using model::Reach;

// Smaller all-reduces are no faster, and each size needs its own CUDA graph.
constexpr int kLeastSummedGroups = 256;

DType y_type(Linear linear, DType dtype) {
  return traits_of(linear).float32_output ? DType::kFloat32 : dtype;
}

bool on_logit_rows(Linear linear) { return traits_of(linear).on_logit_rows; }

}  // namespace

NormedResidual normed_residual(const Rows* residual, float multiplier, const Norm& norm, const Rows* out) {
  invariant((norm.bias != nullptr) == (norm.kind == model::NormKind::kLayer), "only a layer norm has a bias");
  return {.residual = rows_of(residual).floats(),
          .multiplier = multiplier,
          .weight = values_of(norm.weight),
          .bias = values_of(norm.bias),
          .epsilon = norm.epsilon,
          .cols = rows_of(residual).cols(),
          .out = out != nullptr ? rows_of(out).numbers() : nullptr};
}

Linears::Linears(const BackendSetup& setup, const DeviceInfo& device, BaseProducts& products,
                 const Experts* experts)
    : setup_(setup),
      products_(products),
      experts_(experts),
      side_(make_stream()),
      fork_(make_event()),
      join_(make_event()),
      spanned_squares_(size_t{2} * setup.limits.max_rows) {
  size_t y = 0;
  size_t delta = 0;
  size_t sums = 0;
  size_t partials = 0;
  for (const Linear linear : linears_of(setup.spec)) {
    if (traits_of(linear).product != model::Product::kLinear) continue;
    const LoraLists& lists = lists_.try_emplace(linear, setup, linear, device.processors).first->second;
    const LoraArgs shapes = lists.args_for(0);
    const size_t outputs = static_cast<size_t>(lists.max_rows()) * shapes.out_cols;
    if (!on_logit_rows(linear)) y = std::max(y, outputs * size_of(y_type(linear, setup.pages.dtype)));
    delta = std::max(delta, outputs);
    sums = std::max<size_t>(sums, shapes.split_sums);
    partials = std::max(partials, static_cast<size_t>(shapes.split_sums) * shapes.splits);
  }
  y_ = DeviceArray<std::byte>(y);
  delta_ = DeviceArray<uint16_t>(delta);
  sums_ = DeviceArray<uint16_t>(sums * model::kTileRanks);
  partials_ = DeviceArray<float>(partials * model::kTileRanks);
}

void Linears::stage(const Batch& batch, int bucket, Forms forms, Upload& upload) {
  for (auto& [linear, lists] : lists_) {
    if (on_logit_rows(linear)) {
      lists.stage(batch.logit_segments, static_cast<int>(batch.logit_rows.size()), Forms::kNarrowOnly,
                  upload);
    } else {
      lists.stage(batch.segments, bucket, forms, upload);
    }
  }
  summed_groups_ = 0;
  if (!setup_.tp_rank.sums_shrinks() || forms != Forms::kNarrowOnly || !has_adapters(batch.segments)) return;
  int most = kLeastSummedGroups;
  for (const auto& [linear, lists] : lists_) {
    if (!on_logit_rows(linear) && lists.sums_shrinks())
      most = std::max(most, lists.launches().sums / lists.args_for(0).parts);
  }
  summed_groups_ =
      std::min(static_cast<int>(std::bit_ceil(static_cast<unsigned>(most))), setup_.limits.max_row_groups);
}

void Linears::run(const StepView& step, const LinearArgs& args) {
  const bool head = on_logit_rows(args.linear);
  invariant(head == std::holds_alternative<StoreLogits>(args.epilogue),
            "the head, and only it, stores logits");
  if (head && step.logit_rows == 0) return;
  const LoraLists& lists = lists_of(args.linear);
  LoraArgs lora = lists.args_for(args.layer);
  lora.in = rows_of(args.in).numbers();
  lora.partials = partials_.data();
  lora.sums = sums_.data();
  lora.delta = delta_.data();

  const cudaStream_t stream = step.queue.stream;
  const bool adapted = lists.launches().any();
  if (adapted && setup_.cuda.side_stream) record(fork_, stream);
  // The GEMM goes first: it needs whole processors, and the adapters' kernels take the ones it leaves.
  products_.run(step.queue,
                {.rows = head ? row_bucket(step.logit_rows, lists.max_rows()) : step.bucket,
                 .in_cols = lora.in_cols,
                 .out_cols = lora.out_cols,
                 .out_stride = y_stride(args, lora),
                 .out_type = y_type(args.linear, step.queue.dtype)},
                lora.in, *args.weight, y_of(args));
  run_variants(step, args, lora);
  if (adapted) {
    lora.pool = step.pool->data();
    run_adapters(step, args.linear, lists.within_window(lora));
  }
  run_epilogue(step, args, lora);
}

// Collectives stay on the step's stream, so a fully sharded expand follows the GEMM there.
void Linears::run_adapters(const StepView& step, Linear linear, LoraArgs lora) const {
  const LoraLaunches& launches = lists_of(linear).launches();
  const bool wide = launches.wide_shrink.count > 0;
  const bool summed = lists_of(linear).sums_shrinks();
  const auto join = [&] {
    if (!setup_.cuda.side_stream) return;
    record(join_, side_.get());
    order_after(join_, step.queue.stream);
  };
  Queue queue = step.queue;
  if (setup_.cuda.side_stream) {
    queue.stream = side_.get();
    order_after(fork_, queue.stream);
  }
  if (wide) wide_shrink(queue, lora, launches.wide_shrink);
  if (wide && !summed) round_sums(queue, lora, launches.sums);
  if (launches.narrow_shrink_blocks > 0) narrow_shrink(queue, lora, launches.narrow_shrink_blocks);
  if (summed) {
    const bool recorded = summed_groups_ > 0 && !on_logit_rows(linear);
    const int sums = recorded ? summed_groups_ * lora.parts : launches.sums;
    if (lora.splits > 1) join_splits(queue, lora, sums);
    lora.splits = 1;
    join();
    queue = step.queue.in_order();
    setup_.collectives->all_reduce(lora.partials, size_t{model::kTileRanks} * sums, DType::kFloat32,
                                   queue.stream);
    if (wide) round_sums(queue, lora, sums);
  }
  if (lora.part_starts[lora.parts] > lora.part_starts[0]) {
    if (launches.narrow_expand_blocks > 0) narrow_expand(queue, lora, launches.narrow_expand_blocks);
    if (launches.wide_expand.count > 0 && !launches.fused) wide_expand(queue, lora, launches.wide_expand);
  }
  if (!summed) join();
}

// Before the ranks add up their shares of a row-parallel y, in which a fully sharded delta has only some
// columns.
void Linears::fold_delta(const StepView& step, LinearResult& result) const {
  const Range window = lora_window(setup_.spec.hidden, setup_.tp_rank);
  if (result.delta != nullptr && window.size > 0) add_delta(step.queue, step.bucket, result, window);
  result.delta = nullptr;
}

void Linears::add_up(const StepView& step, LinearResult& result) const {
  if (!setup_.parallel()) return;
  fold_delta(step, result);
  setup_.collectives->all_reduce(result.y, static_cast<size_t>(step.bucket) * result.cols, step.queue.dtype,
                                 step.queue.stream);
}

void Linears::add_up_and_store(const StepView& step, LinearResult result, const Rows* out) const {
  add_up(step, result);
  store_rows(step.queue, step.bucket, result, rows_of(out).numbers());
}

void Linears::add_up_and_norm(const StepView& step, LinearResult result, const AddAndNorm& add,
                              const Rows* out) const {
  const NormedResidual to = normed_residual(add.residual, add.multiplier, add.norm, out);
  add_up(step, result);
  add_and_norm(setup_.parallel() ? step.queue.in_order() : step.queue, step.slots, step.bucket, result, to);
  if (step.extras.reach == Reach::kAll)
    norm_again(step.queue, step.bucket, to, {step.extras.view, add.norm.site});
}

void Linears::run_variants(const StepView& step, const LinearArgs& args, const LoraArgs& lora) const {
  const bool head = on_logit_rows(args.linear);
  const StepExtras& extras = head ? step.logit_extras : step.extras;
  if (extras.reach < (head ? Reach::kEnds : Reach::kOutputs)) return;
  BaseProduct product = {.in = lora.in,
                         .y = y_of(args),
                         .in_float32 = y_type(args.linear, step.queue.dtype) == DType::kFloat32,
                         .rows = head ? step.logit_rows : step.bucket,
                         .in_cols = lora.in_cols,
                         .stride = y_stride(args, lora),
                         .first_site = site_of(args.layer, modules_of(setup_.spec, args.linear).front()),
                         .parts = lora.parts,
                         .widest_part = head ? setup_.max_rank_vocab() : 0};
  for (int part = 0; part < lora.parts; ++part) {
    product.part_starts[part] = lora.part_starts[part];
    product.widest_part = std::max(product.widest_part, lora.part_starts[part + 1] - lora.part_starts[part]);
  }
  if (head || extras.reach == Reach::kAll) replace_outputs(step.queue, extras, product);
  scale_and_shift(step.queue, extras, product);
}

void Linears::store_heads(const StepView& step, const LinearArgs& args, const LinearResult& result) const {
  const auto& store = std::get<StoreKv>(args.epilogue);
  const model::ModelSpec& spec = setup_.spec;
  const model::Rope& rope = spec.rope_of(store.rotation);
  const SlotsView slots = step.slots.of_group(store.cache.group);
  const StoreKvArgs plain = {values_of(store.query_norm.weight), values_of(store.key_norm.weight),
                             store.query_norm.epsilon,           step.rope_of(store.rotation),
                             step.pool->kv_of(store.cache),      rows_of(args.out).numbers()};
  const HeadTraits traits = {
      .modules = static_cast<int>(modules_of(spec, args.linear).size()),
      .norms_values = spec.attention.norms_values,
      .interleaved = rope.interleaved,
      .query_growth = rope.query_growth,
      .growth_period = rope.growth_period,
      .gates = store.gates != nullptr ? rows_of(store.gates).numbers() : nullptr,
      .spanned_squares = spec.attention.norms_span_heads ? spanned_squares_.data() : nullptr};
  const bool replaced = step.extras.reach == Reach::kAll;
  const HeadNorms own_norms = {replaced ? step.extras.view : ExtrasView{}, store.query_norm.site,
                               store.key_norm.site};
  if (traits.is_plain() && plain.kv.head_dim <= kMaxHeadDim)
    return store_kv(step.queue, slots, step.bucket, result, plain, replaced ? &own_norms : nullptr);

  if (traits.spanned_squares != nullptr) {
    share_of_mean_squares(step.queue, step.bucket, result, setup_.tp_rank.count, traits.spanned_squares);
    if (setup_.parallel())
      setup_.collectives->all_reduce(traits.spanned_squares, size_t{2} * step.bucket, DType::kFloat32,
                                     step.queue.stream);
  }
  store_any_heads(step.queue, slots, step.bucket, result, plain, traits, own_norms);
}

void Linears::run_epilogue(const StepView& step, const LinearArgs& args, const LoraArgs& lora) const {
  const LoraLists& lists = lists_of(args.linear);
  const LoraLaunches& launches = lists.launches();
  LinearResult result = {.y = y_of(args),
                         .delta = launches.any() ? delta_.data() : nullptr,
                         .row_parts = lists.row_parts(),
                         .bias = values_of(args.bias),
                         .cols = lora.out_cols,
                         .part_ends = {lora.part_starts[1], lora.part_starts[std::min(2, lora.parts)]}};

  if (!args.kept.empty()) {
    keep_result(step.queue, result, y_type(args.linear, step.queue.dtype) == DType::kFloat32,
                y_stride(args, lora), args.kept);
  }
  const bool own_norms = step.extras.reach == Reach::kAll;
  const auto numbers_out = [&] { return args.out != nullptr ? rows_of(args.out).numbers() : nullptr; };
  if (std::holds_alternative<StoreKv>(args.epilogue)) {
    store_heads(step, args, result);
  } else if (const auto* latents = std::get_if<StoreLatents>(&args.epilogue)) {
    const HeadNorms head_norms = {step.extras.view, latents->query_norm.site, latents->kv_norm.site};
    store_latents(
        step.queue, step.slots.of_group(latents->cache.group), step.bucket, result,
        {latent_shape_of(setup_.spec), values_of(latents->query_norm.weight),
         values_of(latents->kv_norm.weight), latents->kv_norm.epsilon, own_norms ? head_norms : HeadNorms{},
         step.rope, step.pool->kv_of(latents->cache), numbers_out()});
  } else if (const auto* add = std::get_if<AddAndNorm>(&args.epilogue)) {
    add_up_and_norm(step, result, *add, args.out);
  } else if (const auto* route = std::get_if<Route>(&args.epilogue)) {
    experts_->route(step, result, *route);
  } else if (const auto* store = std::get_if<Store>(&args.epilogue)) {
    if (store->add_up) return add_up_and_store(step, result, args.out);
    if (is_row_parallel(traits_of(args.linear).first) && setup_.parallel()) {
      fold_delta(step, result);
      if (!setup_.tp_rank.leads()) result.bias = nullptr;
    }
    store_rows(step.queue, step.bucket, result, numbers_out());
  } else if (const auto* logits = std::get_if<StoreLogits>(&args.epilogue)) {
    float* out = rows_of(args.out).floats();
    if (result.delta != nullptr || result.bias != nullptr)
      add_to_logits(step.queue, step.logit_rows, result, out, y_stride(args, lora));
    if (logits->multiplier != 1 || logits->cap != 0)
      multiply_logits(step.queue, step.logit_rows, logits->multiplier, logits->cap, out,
                      y_stride(args, lora));
  } else {
    const model::Activation activation = std::get<Activate>(args.epilogue).activation;
    invariant(!launches.fused || activation == model::Activation::kSilu, "the fused expand applies SiLU");
    if (launches.fused)
      wide_expand_swiglu(step.queue, lora, launches.wide_expand,
                         {static_cast<const uint16_t*>(result.y), result.bias, numbers_out()});
    const int rows = launches.fused ? launches.unfused_rows : step.bucket;
    if (rows == 0) return;
    activate(step.queue, step.slots, rows, result,
             {activation, lora.parts == 2, launches.fused ? lists.unfused_rows() : nullptr, numbers_out()});
  }
}

void* Linears::y_of(const LinearArgs& args) const {
  return on_logit_rows(args.linear) ? static_cast<void*>(rows_of(args.out).floats()) : y_.data();
}

int Linears::y_stride(const LinearArgs& args, const LoraArgs& lora) const {
  return on_logit_rows(args.linear) ? padded(rows_of(args.out).cols()) : lora.out_cols;
}

void Linears::poison(cudaStream_t stream) const {
  y_.poison(stream);
  delta_.poison(stream);
  partials_.poison(stream);
  sums_.poison(stream);
}

}  // namespace lorafleet::kernels::cuda
