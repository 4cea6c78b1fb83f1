// The CUDA back end: owns the parts, and hands each operation to its own.
#include "kernels/backend.h"

#include <cuda_profiler_api.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "kernels/checks.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/delta_net.h"
#include "kernels/cuda/attention/latent_expanded.h"
#include "kernels/cuda/attention/rotations.h"
#include "kernels/cuda/collectives/gathering.h"
#include "kernels/cuda/computable.h"
#include "kernels/cuda/device/graphs.h"
#include "kernels/cuda/linear/combine.h"
#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/offload.h"
#include "kernels/cuda/sample/sample.h"
#include "kernels/cuda/tensors.h"
#include "kernels/cuda/training/training.h"
#include "kernels/extras_work.h"
#include "kernels/input_coding.h"

namespace lorafleet::kernels {
namespace cuda {
namespace {

// Until a warm-up has measured them, a guess at the memory of graphs and of kernels loaded on first use.
constexpr uint64_t kUnmeasuredBytes = uint64_t{512} << 20;
// For the kernels that cuBLASLt loads for row counts that the warm-up did not have.
constexpr uint64_t kSpareBytes = uint64_t{128} << 20;
// Room is kept for so many resident adapters' tables. One more that finds no memory is refused.
constexpr uint64_t kReservedTables = 1024;
// The driver does not say how much of a GPU's memory it uses for this process, and how much for others. What
// we did not allocate counts as ours up to this size.
constexpr uint64_t kMostDriverBytes = uint64_t{2} << 30;

// A thread may serve several GPUs, so each call that is not within a step first chooses this one.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const BackendSetup& setup)
      : setup_(setup),
        device_(open_device(setup.gpu)),
        step_{.queue = {stream_.get(), setup.pages.dtype,
                        device_.overlaps_launches && setup.cuda.early_starts}},
        loader_(setup.threads),
        upload_(step_.queue),
        slots_(setup_, stream_.get()),
        rotations_(setup_, model::Rotation::kFirst, loader_.copier()),
        second_rotations_(setup_, model::Rotation::kSecond, loader_.copier()),
        extras_(setup_, setup.limits.max_rows),
        logit_extras_(setup_, setup.limits.max_logit_rows),
        products_(setup_, device_),
        experts_(setup.spec.experts.count > 0 ? std::make_unique<Experts>(setup_, device_, products_)
                                              : nullptr),
        linears_(setup_, device_, products_, experts_.get()),
        attention_(setup_, {setup.spec.kv_heads, setup.spec.head_dim}, device_, stream_.get()),
        sampler_(setup_, step_.queue) {
    step_.slots = slots_.view();
    step_.rope = rotations_.view();
    step_.second_rope = second_rotations_.view();
    if (const model::HeadShape wide = setup.spec.attention.wide_heads; wide.kv_heads > 0)
      wide_attention_.emplace(setup_, wide, device_, stream_.get());
    if (setup.spec.delta.used()) delta_nets_.emplace(setup_);
    if (setup.spec.latent.used()) {
      latent_.emplace(setup_, attention_);
      expanded_.emplace(setup_, device_, products_, loader_.copier());
    }
    if (setup.parallel()) gathering_.emplace(setup_, stream_.get());
  }
  ~CudaBackend() override {
    cudaSetDevice(setup_.gpu);
    cudaStreamSynchronize(stream_.get());
  }

  std::string device_name() const override { return device_.name; }

  DeviceMemory memory() const override {
    use_device(setup_.gpu);
    const auto [total, free] = measure_memory();
    const uint64_t tables = kReservedTables * table_entries(setup_.spec) * sizeof(TargetEntry);
    const uint64_t to_come =
        std::min(free, tables + (warmed_up_ ? graphs_.bytes_to_come() + kSpareBytes : kUnmeasuredBytes));
    const uint64_t in_use = std::min(total - free, allocated_bytes(setup_.gpu) + kMostDriverBytes);
    return {.total_bytes = total, .free_bytes = free - to_come, .own_bytes = in_use + to_come};
  }

  int max_vocab() const override { return setup_.max_vocab(); }

  std::unique_ptr<Matrix> make_matrix(model::Linear linear, std::span<const TensorView> parts) override {
    use_device(setup_.gpu);
    if (traits_of(linear).product == model::Product::kLatentAttention)
      return load_kv_up(setup_, parts.front(), loader_);
    const auto is_quantized = [](const TensorView& part) { return part.quantized != nullptr; };
    const std::span<const model::Module> modules = modules_of(setup_.spec, linear);
    if (!is_expert(modules.front()) && std::ranges::none_of(parts, is_quantized))
      return load_matrix(parts, setup_.pages.dtype, loader_);
    const auto parts_per_row = static_cast<int>(modules.size());
    auto matrix = pack_matrix(parts, {parts_per_row}, setup_.pages.dtype, loader_);
    set_input_handling(*this, setup_, parts, *matrix);
    // It may be an embedding.
    if (const size_t size = static_cast<size_t>(setup_.limits.max_rows) * matrix->in_cols;
        traits_of(linear).on_logit_rows && looked_up_.size() < size)
      looked_up_ = DeviceArray<uint16_t>(size);
    products_.admit(*matrix, parts_per_row);
    return matrix;
  }

  std::unique_ptr<Matrix> make_random_matrix(model::Linear linear, float amplitude, uint64_t seed) override {
    use_device(setup_.gpu);
    if (traits_of(linear).product == model::Product::kLatentAttention)
      return random_kv_up(setup_, amplitude, seed, step_.queue, loader_.copier());
    const std::span<const model::Module> modules = modules_of(setup_.spec, linear);
    const std::vector<model::ModuleShape> parts = rank_parts_of(setup_.spec, linear, setup_.tp_rank);
    if (is_expert(modules.front()))
      return pack_random(parts, {static_cast<int>(modules.size())}, amplitude, seed, step_.queue,
                         loader_.copier());
    model::ModuleShape whole;
    for (const model::ModuleShape& part : parts) whole = {.in = part.in, .out = whole.out + part.out};
    auto matrix = std::make_unique<CudaMatrix>(whole.out, whole.in, stream_.get());
    fill_random(step_.queue, matrix->values(), int64_t{whole.out} * whole.in, amplitude, seed);
    return matrix;
  }

  void offload(int place, std::span<Matrix* const> matrices) override {
    use_device(setup_.gpu);
    offload_.take(place, matrices, stream_.get());
    if (place + 1 == std::ssize(setup_.offloaded_layers)) offload_.settle(loader_.copier());
  }

  std::unique_ptr<Vector> make_vector(std::span<const float> values) override {
    use_device(setup_.gpu);
    return std::make_unique<CudaVector>(values, loader_.copier());
  }

  std::unique_ptr<Rows> make_rows(RowsKind kind, int cols) override {
    use_device(setup_.gpu);
    const bool of_logit_rows = kind == RowsKind::kSelected || kind == RowsKind::kLogits;
    const bool in_float32 = kind == RowsKind::kResidual || kind == RowsKind::kLogits;
    return std::make_unique<CudaRows>(of_logit_rows ? setup_.limits.max_logit_rows : setup_.limits.max_rows,
                                      cols, in_float32 ? DType::kFloat32 : setup_.pages.dtype, stream_.get());
  }

  void make_pool(int pages) override {
    forget_recordings();
    step_.pool = &pool_.emplace(setup_, pages);
  }

  void forget_recordings() override {
    use_device(setup_.gpu);
    wait_for(stream_.get());
    graphs_.clear();
  }

  // A profiler would spend minutes on these steps, and show nothing of use.
  void warm_up(const std::function<void()>& steps) override {
    use_device(setup_.gpu);
    check(cudaProfilerStop(), "pausing the profiler");
    steps();
    check(cudaProfilerStart(), "resuming the profiler");
    warmed_up_ = true;
  }

  std::unique_ptr<PackedAdapter> pack_adapter(const model::AdapterLayout& layout,
                                              std::span<const model::LoraMatrices> matrices,
                                              const model::AdapterExtras& extras) override {
    return pack_tiles(layout, matrices, extras, setup_.pages.dtype);
  }

  std::unique_ptr<ResidentAdapter> place_adapter(const PackedAdapter& packed,
                                                 std::span<const int> pages) override {
    use_device(setup_.gpu);
    return pool_.value().place(static_cast<const CudaPackedAdapter&>(packed), pages);
  }

  void begin_step(const Batch& batch) override {
    use_device(setup_.gpu);
    invariant(pool_.has_value(), "the pool is made before the first step");
    check_batch(setup_, batch, pool_->page_count());
    step_.bucket = row_bucket(batch.rows, setup_.limits.max_rows);
    step_.logit_rows = static_cast<int>(batch.logit_rows.size());
    adapters_ = has_adapters(batch.segments);
    const Forms forms = step_.bucket <= kMaxGraphRows ? Forms::kNarrowOnly : Forms::kNarrowAndWide;
    attention_forms_ = attention_.wants_wide(batch) ? Forms::kNarrowAndWide : forms;
    slots_.stage(batch, step_.bucket, upload_);
    const PoolView pool = pool_view(pool_->data(), setup_.pages);
    step_.extras = extras_.stage(batch.segments, step_.bucket, pool, upload_);
    step_.logit_extras = logit_extras_.stage(batch.logit_segments, step_.logit_rows, pool, upload_);
    linears_.stage(batch, step_.bucket, forms, upload_);
    const auto expanded = expanded_ ? expanded_->stage(batch, step_, upload_) : std::vector<Range>();
    attention_.stage(batch, step_.bucket, attention_forms_, upload_, expanded);
    if (wide_attention_) wide_attention_->stage(batch, step_.bucket, attention_forms_, upload_);
    if (delta_nets_) delta_nets_->stage(batch, step_.bucket, forms, upload_);
    if (latent_) latent_->stage(batch, step_, forms, upload_, expanded);
    if (experts_) experts_->stage(batch, step_, forms, upload_);
    sampler_.stage(batch, upload_);
    if (gathering_) gathering_->stage(batch, upload_);
    for (const PageCopy& copy : batch.page_copies) pool_->copy(copy, step_.queue.stream);
    const RopeView first_rope = rotations_.stage(batch.coordinates, upload_);
    upload_.send();
    for (const RopeView& rope : {first_rope, step_.second_rope}) {
      if (rope.rotary_dim > 0) compute_turns(step_.queue, step_.slots, step_.bucket, rope);
    }
  }

  void run_layers(const std::function<void()>& layers) override {
    const GraphKey key = {step_.bucket, adapters_, step_.extras.reach, linears_.summed_groups()};
    if (!recorded() || !setup_.cuda.graphs) return layers();
    cudaGraphExec_t graph = graphs_.find_or_record(key, step_.queue.stream, layers);
    const auto replay = [&] { check(cudaGraphLaunch(graph, step_.queue.stream), "replaying a graph"); };
    setup_.parallel() ? setup_.collectives->launch_together(replay) : replay();
  }

  void embed(const EmbedArgs& args) override {
    offload_.begin_pass(step_.queue.stream);
    const auto* packed = dynamic_cast<const PackedMatrix*>(args.tokens);
    if (packed != nullptr) {
      const Range own = vocab_slice(setup_.spec.vocab, setup_.spec.vocab, setup_.tp_rank);
      dequantize_tokens(step_.queue, step_.slots, step_.bucket, *packed, static_cast<int>(own.begin),
                        looked_up_.data());
    }
    const EmbeddingTables tables = {packed != nullptr ? looked_up_.data() : values_of(args.tokens),
                                    values_of(args.positions), setup_.rank_vocab(), packed != nullptr};
    const NormedResidual to = normed_residual(args.residual, args.multiplier, args.norm, args.out);
    if (setup_.parallel() || args.out == nullptr) return embed_then_norm(args, tables, to);
    embed_rows(step_.queue, step_.slots, step_.bucket, tables, to);
    if (step_.extras.reach >= model::Reach::kEnds)
      embed_again(step_.queue, step_.slots, step_.bucket, tables, to, {step_.extras.view, args.norm.site});
  }

  void linear(const LinearArgs& args) override {
    offload_.need(*args.weight, step_.queue.stream);
    if (!gathering_ || !traits_of(args.linear).on_logit_rows) return linears_.run(step_, args);
    LinearArgs own = args;
    own.out = &gathering_->own_logits();
    linears_.run(step_, own);
    gathering_->gather_logits(step_.queue, rows_of(args.out));
  }

  void attention(const AttentionArgs& args) override {
    const bool is_wide = args.cache.heads == setup_.spec.attention.wide_heads;
    (is_wide ? wide_attention_.value() : attention_)
        .run(step_.queue, {.slots = step_.slots.of_group(args.cache.group),
                           .kv = pool_->kv_of(args.cache),
                           .window = args.window,
                           .scale = args.scale,
                           .queries = rows_of(args.queries).numbers(),
                           .out = rows_of(args.out).numbers(),
                           .sinks = values_of(args.sinks),
                           .cap = args.cap});
  }

  void delta_net(const DeltaNetArgs& args) override { delta_nets_.value().run(step_, args); }
  void combine(const CombineArgs& args) override { combine_rows(step_, args); }
  void latent_attention(const LatentAttentionArgs& args) override {
    expanded_.value().run(step_, args, latent_.value().run(step_, args));
  }

  void experts(const ExpertsArgs& args) override {
    offload_.need(*args.gate_up.weight, step_.queue.stream);
    const LinearResult share = {.y = experts_->run(step_, args), .cols = setup_.spec.hidden};
    args.epilogue ? linears_.add_up_and_norm(step_, share, *args.epilogue, args.out)
                  : linears_.add_up_and_store(step_, share, args.out);
  }

  void select_rows(const Rows& in, Rows& out) override {
    sampler_.select(rows_of(&in).numbers(), rows_of(&out).numbers(), rows_of(&in).cols());
  }

  void sample(Rows& logits) override {
    invariant(rows_of(&logits).cols() == setup_.max_vocab(), "the logits have room for any vocabulary");
    if (setup_.tp_rank.leads()) sampler_.sample(step_.slots, rows_of(&logits).floats());
    if (gathering_) gathering_->share_tokens(step_.queue, step_.slots);
  }

  std::unique_ptr<PendingStep> end_step() override {
    offload_.end_step();
    return sampler_.send_results();
  }

  Training& training() override { return training_; }

  void write_rows(Rows& rows, std::span<const float> values) override {
    use_device(setup_.gpu);
    rows_of(&rows).write(values, stream_.get());
  }

  std::vector<float> read_rows(const Rows& rows, Range range) override {
    use_device(setup_.gpu);
    return rows_of(&rows).read(range, stream_.get());
  }

  void poison() override {
    if (pool_) pool_->poison(stream_.get());
    rotations_.poison(stream_.get());
    second_rotations_.poison(stream_.get());
    if (wide_attention_) wide_attention_->poison(stream_.get());
    if (delta_nets_) delta_nets_->poison(stream_.get());
    linears_.poison(stream_.get());
    attention_.poison(stream_.get());
    products_.poison(stream_.get());
    if (latent_) latent_->poison(stream_.get());
    if (experts_) experts_->poison(stream_.get());
    sampler_.poison();
    wait_for(stream_.get());
  }

 private:
  bool recorded() const { return attention_forms_ == Forms::kNarrowOnly; }

  void embed_then_norm(const EmbedArgs& args, const EmbeddingTables& tables, const NormedResidual& to) const {
    const Queue& queue = step_.queue;
    const model::Reach reach = step_.extras.reach;
    embed_own_rows(queue, step_.slots, step_.bucket, tables,
                   vocab_slice(setup_.spec.vocab, setup_.max_vocab(), setup_.tp_rank), to,
                   reach == model::Reach::kNone || !args.adapted ? nullptr : &step_.extras.view);
    if (setup_.parallel()) {
      setup_.collectives->all_reduce(to.residual, static_cast<size_t>(step_.bucket) * to.cols,
                                     DType::kFloat32, queue.stream);
    }
    if (args.out == nullptr) return;
    norm_rows(queue, step_.slots, step_.bucket, to);
    if (reach == model::Reach::kAll) norm_again(queue, step_.bucket, to, {step_.extras.view, args.norm.site});
  }

  BackendSetup setup_;
  DeviceInfo device_;
  Stream stream_ = make_stream();
  StepView step_;
  bool adapters_ = false;
  bool warmed_up_ = false;
  WeightSender loader_;
  Upload upload_;
  Slots slots_;
  Rotations rotations_;
  Rotations second_rotations_;
  ExtrasLists extras_;
  ExtrasLists logit_extras_;
  BaseProducts products_;
  std::unique_ptr<Experts> experts_;  // Null for a dense model.
  Linears linears_;
  Attention attention_;
  std::optional<Attention> wide_attention_;
  std::optional<DeltaNets> delta_nets_;
  std::optional<LatentAttention> latent_;
  std::optional<ExpandedLatents> expanded_;
  Forms attention_forms_ = Forms::kNarrowOnly;
  Sampler sampler_;
  std::optional<Gathering> gathering_;  // On several ranks.
  std::optional<PagePool> pool_;
  DeviceArray<uint16_t> looked_up_;  // The rows' entries of a quantized embedding.
  Offload offload_;
  Graphs graphs_;
  CudaTraining training_{setup_, step_, experts_.get(), offload_};
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const BackendSetup& setup) {
  cuda::check_computable(setup);
  return std::make_unique<cuda::CudaBackend>(setup);
}

int cuda_device_count() { return cuda::count_devices(); }

uint64_t smallest_gpu_bytes(int gpus) {
  uint64_t smallest = 0;
  for (int gpu = 0; gpu < std::min(gpus, cuda_device_count()); ++gpu) {
    cudaDeviceProp properties = {};
    cuda::check(cudaGetDeviceProperties(&properties, gpu), "reading a GPU's properties");
    if (gpu == 0 || properties.totalGlobalMem < smallest) smallest = properties.totalGlobalMem;
  }
  return smallest;
}

}  // namespace lorafleet::kernels
