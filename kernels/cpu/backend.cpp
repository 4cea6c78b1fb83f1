// The CPU back end. Each operation has ended when it returns, so a step is over before end_step.
#include "kernels/backend.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "kernels/checks.h"
#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/attention/delta_net.h"
#include "kernels/cpu/attention/latent_attention.h"
#include "kernels/cpu/collectives/gathering.h"
#include "kernels/cpu/experts/experts.h"
#include "kernels/cpu/linear/combine.h"
#include "kernels/cpu/linear/epilogue.h"
#include "kernels/cpu/linear/linear.h"
#include "kernels/cpu/linear/matrix_pack.h"
#include "kernels/cpu/lora/tiles.h"
#include "kernels/cpu/sample/sample.h"
#include "kernels/cpu/training/training.h"
#include "kernels/input_coding.h"

namespace lorafleet::kernels {
namespace cpu {
namespace {

class EndedStep final : public PendingStep {
 public:
  explicit EndedStep(std::vector<model::ScoredToken> tokens) : tokens_(std::move(tokens)) {}
  std::vector<model::ScoredToken> wait() override { return std::move(tokens_); }

 private:
  std::vector<model::ScoredToken> tokens_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const BackendSetup& setup)
      : context_(setup),
        packer_(context_),
        layers_(context_),
        attention_(context_, {setup.spec.kv_heads, setup.spec.head_dim}),
        sampler_(context_) {
    if (setup.parallel()) gathering_.emplace(context_);
    if (setup.spec.experts.count > 0) experts_.emplace(context_, layers_);
    if (const model::HeadShape wide = setup.spec.attention.wide_heads; wide.kv_heads > 0)
      wide_attention_.emplace(context_, wide);
    if (setup.spec.delta.used()) delta_nets_.emplace(context_);
    if (setup.spec.latent.used()) latent_.emplace(context_, layers_.extras(), attention_);
  }

  std::string device_name() const override {
    const int threads = context_.threads.threads();
    return fmt::format("CPU ({}{}, {} thread{})", instruction_set(), context_.paired ? " with BF16" : "",
                       threads, threads == 1 ? "" : "s");
  }

  DeviceMemory memory() const override {
    // The system counts none of this until it is touched.
    const uint64_t promised =
        rows_bytes_ + context_.step.scratch_bytes() + layers_.scratch_bytes() + attention_.scratch_bytes() +
        sampler_.scratch_bytes() + (gathering_ ? gathering_->scratch_bytes() : 0) +
        (experts_ ? experts_->scratch_bytes() : 0) + (latent_ ? latent_->scratch_bytes() : 0) +
        (wide_attention_ ? wide_attention_->scratch_bytes() : 0) +
        (delta_nets_ ? delta_nets_->scratch_bytes() : 0);
    DeviceMemory memory = host_memory();
    memory.free_bytes -= std::min(memory.free_bytes, promised);
    return memory;
  }

  int max_vocab() const override { return context_.setup.max_vocab(); }

  std::unique_ptr<Matrix> make_matrix(model::Linear linear, std::span<const TensorView> parts) override {
    std::unique_ptr<Matrix> matrix = packer_.pack(linear, parts);
    if (traits_of(linear).product != model::Product::kLatentAttention)
      set_input_handling(*this, context_.setup, parts, *matrix);
    return matrix;
  }

  std::unique_ptr<Matrix> make_random_matrix(model::Linear linear, float amplitude, uint64_t seed) override {
    return packer_.pack_random(linear, amplitude, seed);
  }

  std::unique_ptr<Vector> make_vector(std::span<const float> values) override {
    auto vector = std::make_unique<CpuVector>();
    vector->values.assign(values.begin(), values.end());
    return vector;
  }

  std::unique_ptr<Rows> make_rows(RowsKind kind, int cols) override {
    const StepLimits& limits = context_.setup.limits;
    const bool for_head = kind == RowsKind::kSelected || kind == RowsKind::kLogits;
    auto rows = allocate_rows(for_head ? limits.max_logit_rows : limits.max_rows, cols);
    rows_bytes_ += rows->values.bytes();
    return rows;
  }

  void make_pool(int pages) override { context_.pool.emplace(context_.setup, pages); }
  void forget_recordings() override {}

  std::unique_ptr<PackedAdapter> pack_adapter(const model::AdapterLayout& layout,
                                              std::span<const model::LoraMatrices> matrices,
                                              const model::AdapterExtras& extras) override {
    return pack_tiles(context_, layout, matrices, extras);
  }

  std::unique_ptr<ResidentAdapter> place_adapter(const PackedAdapter& packed,
                                                 std::span<const int> pages) override {
    return pool().place(static_cast<const CpuPackedAdapter&>(packed), pages);
  }

  void begin_step(const Batch& batch) override {
    check_batch(context_.setup, batch, pool().pages());
    for (const PageCopy& copy : batch.page_copies) pool().copy(copy);
    context_.step.begin(batch);
    layers_.plan();
    attention_.plan();
    if (wide_attention_) wide_attention_->plan();
  }

  void run_layers(const std::function<void()>& layers) override { layers(); }
  void embed(const EmbedArgs& args) override { layers_.embed(args); }

  void linear(const LinearArgs& args) override {
    const auto* logits = std::get_if<StoreLogits>(&args.epilogue);
    if (logits == nullptr) return layers_.run(args);
    LinearArgs own = args;
    if (gathering_) own.out = &gathering_->own_logits();
    layers_.run(own);
    const CpuRows& out = unwrap(*own.out);
    if (logits->multiplier != 1 || logits->cap != 0) {
      context_.threads.run(static_cast<int>(context_.step.batch().logit_rows.size()),
                           [&](int row, int /*thread*/) {
                             multiply_by(logits->multiplier, out.row(row), out.cols);
                             if (logits->cap != 0) cap_values(logits->cap, out.row(row), out.cols);
                           });
    }
    if (gathering_) gathering_->gather_logits(unwrap(*args.out));
  }

  void attention(const AttentionArgs& args) override {
    (args.cache.heads == context_.setup.spec.attention.wide_heads ? wide_attention_.value() : attention_)
        .run(args);
  }
  void delta_net(const DeltaNetArgs& args) override { delta_nets_.value().run(args); }
  void combine(const CombineArgs& args) override { combine_rows(context_, layers_.extras(), args); }
  void latent_attention(const LatentAttentionArgs& args) override { latent_.value().run(args); }
  void experts(const ExpertsArgs& args) override { experts_.value().run(args); }

  void select_rows(const Rows& in, Rows& out) override {
    int next = 0;
    for (const LogitRow& selected : context_.step.batch().logit_rows) {
      std::copy_n(unwrap(in).row(selected.row), unwrap(in).cols, unwrap(out).row(next++));
    }
  }

  void sample(Rows& logits) override {
    if (context_.setup.tp_rank.leads()) sampler_.run(unwrap(logits));
    if (gathering_) gathering_->share_tokens();
  }

  std::unique_ptr<PendingStep> end_step() override {
    return std::make_unique<EndedStep>(sampler_.take_results());
  }

  Training& training() override { return training_; }

  void write_rows(Rows& rows, std::span<const float> values) override {
    const CpuRows& to = unwrap(rows);
    const auto count = static_cast<int>(values.size() / to.cols);
    invariant(count <= to.capacity, "the values fit the rows");
    for (int row = 0; row < count; ++row)
      std::copy_n(&values[static_cast<size_t>(row) * to.cols], to.cols, to.row(row));
  }

  std::vector<float> read_rows(const Rows& rows, Range range) override {
    const CpuRows& from = unwrap(rows);
    const auto end = static_cast<int>(range.begin + range.size);
    invariant(end <= from.capacity, "the rows to read exist");
    std::vector<float> values;
    for (auto row = static_cast<int>(range.begin); row < end; ++row)
      values.insert(values.end(), from.row(row), from.row(row) + from.cols);
    return values;
  }

  void poison() override {
    pool().poison();
    layers_.poison();
    attention_.poison();
    sampler_.poison();
    if (experts_) experts_->poison();
    if (latent_) latent_->poison();
    if (wide_attention_) wide_attention_->poison();
    if (delta_nets_) delta_nets_->poison();
  }

 private:
  const PagePool& pool() const {
    invariant(context_.pool.has_value(), "the pool is made before it is used");
    return *context_.pool;
  }

  Context context_;
  MatrixPacker packer_;
  LinearLayers layers_;
  Attention attention_;
  Sampler sampler_;
  std::optional<Gathering> gathering_;  // On several ranks.
  std::optional<ExpertLayers> experts_;
  std::optional<LatentAttention> latent_;
  std::optional<Attention> wide_attention_;
  std::optional<DeltaNets> delta_nets_;
  CpuTraining training_{context_, layers_.routes()};
  uint64_t rows_bytes_ = 0;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const BackendSetup& setup) {
  if (setup.pages.dtype == DType::kFloat16) {
    throw InputError("the CPU does not compute in float16: use --dtype float32 or --dtype bfloat16");
  }
  return std::make_unique<cpu::CpuBackend>(setup);
}

}  // namespace lorafleet::kernels
