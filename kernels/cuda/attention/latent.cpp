// Loads kv_up head by head, and orders latent attention's kernels.
#include "kernels/cuda/attention/latent.h"

#include "kernels/cuda/device/fill.h"
#include "kernels/head_matrices.h"

namespace lorafleet::kernels::cuda {

LatentShape latent_shape_of(const model::ModelSpec& spec) {
  return {.heads = spec.heads,
          .plain_dim = spec.head_dim - spec.rope.rotary_dim,
          .rotary_dim = spec.rope.rotary_dim,
          .value_dim = spec.latent.value_dim,
          .kv_rank = spec.latent.kv_rank,
          .query_rank = spec.latent.query_rank,
          .interleaved = spec.latent.interleaved};
}

std::unique_ptr<KvUpMatrix> load_kv_up(const BackendSetup& setup, const TensorView& weight,
                                       WeightSender& sender) {
  const LatentShape shape = latent_shape_of(setup.spec);
  const DType dtype = setup.pages.dtype;
  const HeadMatrices heads(setup.spec, weight);
  auto matrix = std::make_unique<KvUpMatrix>();
  matrix->keys = pack_matrix(heads.keys, {shape.heads, shape.cached_dim()}, dtype, sender);
  matrix->values = pack_matrix(heads.values, {shape.heads}, dtype, sender);
  matrix->whole = load_matrix({&weight, 1}, dtype, sender);
  return matrix;
}

std::unique_ptr<KvUpMatrix> random_kv_up(const BackendSetup& setup, float amplitude, uint64_t seed,
                                         const Queue& queue, Copier& copier) {
  const LatentShape shape = latent_shape_of(setup.spec);
  const std::vector<model::ModuleShape> keys(shape.heads, {.in = shape.plain_dim, .out = shape.kv_rank});
  const std::vector<model::ModuleShape> values(shape.heads, {.in = shape.kv_rank, .out = shape.value_dim});
  auto matrix = std::make_unique<KvUpMatrix>();
  matrix->keys = pack_random(keys, {shape.heads, shape.cached_dim()}, amplitude, seed, queue, copier);
  matrix->values = pack_random(values, {shape.heads}, amplitude, ~seed, queue, copier);
  matrix->whole = std::make_unique<CudaMatrix>(shape.first_key_row(shape.heads), shape.kv_rank, queue.stream);
  fill_random(queue, matrix->whole->values(), int64_t{matrix->whole->rows} * shape.kv_rank, amplitude, seed);
  return matrix;
}

LatentAttention::LatentAttention(const BackendSetup& setup, const Attention& attention)
    : spec_(setup.spec),
      attention_(attention),
      shape_(latent_shape_of(spec_)),
      lora_lists_(setup, modules_in(spec_, model::Product::kLatentAttention)),
      plain_(static_cast<size_t>(setup.limits.max_rows) * shape_.heads * shape_.plain_dim),
      absorbed_(static_cast<size_t>(setup.limits.max_rows) * shape_.heads * shape_.cached_dim()) {}

void LatentAttention::stage(const Batch& batch, const StepView& step, Forms forms, Upload& upload,
                            std::span<const Range> expanded) {
  loras_ = lora_lists_.stage(batch.segments, step.bucket, forms, step.pool->data(), upload, expanded);
}

LatentHeads LatentAttention::run(const StepView& step, const LatentAttentionArgs& args) const {
  const Queue& queue = step.queue;
  const auto& kv_up = dynamic_cast<const KvUpMatrix&>(*args.kv_up);
  const bool varied = step.extras.reach >= model::Reach::kOutputs;
  const LatentHeads heads = {
      .shape = shape_,
      .rows = step.slots.rows,
      .rope = step.rope,
      .extras = varied ? step.extras.view : ExtrasView{},
      .site = site_of(args.layer, traits_of(args.linear).first),
      .loras = loras_,
      .entry = table_entry(spec_.experts.count, args.layer, traits_of(args.linear).first),
      .queries = rows_of(args.attention.queries).numbers(),
      .plain = plain_.data(),
      .absorbed = absorbed_.data(),
      .out = rows_of(args.attention.out).numbers()};
  const auto multiply = [&](const PackedMatrix& matrix, const uint16_t* in, int in_dim, uint16_t* out,
                            int out_dim) {
    // A head has too few inputs to share among warps, but for the few rows that leave the GPU idle otherwise.
    const bool few = step.bucket <= 2 * static_cast<int>(UnitRows::kFew);
    multiply_packed(queue, matrix,
                    {.unit_rows = few ? UnitRows::kFew : UnitRows::kMany,
                     .rows = step.bucket,
                     .parts = shape_.heads,
                     .in = in,
                     .in_stride = shape_.heads * in_dim,
                     .in_part_stride = in_dim,
                     .out = out,
                     .out_stride = shape_.heads * out_dim});
  };

  split_queries(queue, step.bucket, heads);
  multiply(*kv_up.keys, heads.plain, shape_.plain_dim, heads.absorbed, shape_.cached_dim());
  if (loras_.rows != nullptr) adapt_keys(queue, step.bucket, heads);
  attention_.run(queue, {.slots = step.slots.of_group(args.attention.cache.group),
                         .kv = step.pool->kv_of(args.attention.cache),
                         .window = args.attention.window,
                         .scale = args.attention.scale,
                         .queries = heads.absorbed,
                         .out = heads.absorbed});
  multiply(*kv_up.values, heads.absorbed, shape_.cached_dim(), heads.out, shape_.value_dim);
  if (varied || loras_.rows != nullptr) adapt_values(queue, step.bucket, heads);
  return heads;
}

void LatentAttention::poison(cudaStream_t stream) const {
  plain_.poison(stream);
  absorbed_.poison(stream);
}

}  // namespace lorafleet::kernels::cuda
