// The CUDA back end: checks a model's shapes, owns the parts, and hands each operation to its own.
#include "kernels/backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "config/error.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/graphs.h"
#include "kernels/cuda/linear.h"
#include "kernels/cuda/sample.h"
#include "kernels/cuda/tensors.h"

namespace lorafleet::kernels {
namespace cuda {
namespace {

// What graphs, adapters' tables and kernels loaded on first use will take.
constexpr uint64_t kLaterBytes = uint64_t{512} << 20;

void check_computable(const BackendSetup& setup) {
  const model::ModelSpec& spec = setup.spec;
  if (setup.pages.dtype == model::DType::kFloat32) {
    throw InputError(
        "the CUDA back end does not compute in float32: use --dtype bfloat16 or float16, or --device cpu");
  }
  for (const auto& [name, size] :
       {std::pair("hidden_size", spec.hidden), std::pair("intermediate_size", spec.intermediate),
        std::pair("head_dim", spec.head_dim)}) {
    if (size % 8 != 0)
      throw InputError(fmt::format("the CUDA back end needs {} to be a multiple of 8, not {}", name, size));
  }
  if (spec.head_dim > kMaxHeadDim) {
    throw InputError(
        fmt::format("the CUDA back end needs a head_dim of at most {}, not {}", kMaxHeadDim, spec.head_dim));
  }
}

// The short frequencies, then the long ones.
std::vector<float> frequencies_of(const model::Rope& rope) {
  std::vector<float> both = rope.frequencies;
  const std::vector<float>& long_ones =
      rope.long_frequencies.empty() ? rope.frequencies : rope.long_frequencies;
  both.insert(both.end(), long_ones.begin(), long_ones.end());
  return both;
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const BackendSetup& setup)
      : setup_(setup),
        device_(open_device()),
        step_{.queue = {stream_.get(), setup.pages.dtype, device_.overlaps_launches}},
        upload_(step_.queue),
        slots_(setup_, stream_.get()),
        frequencies_(frequencies_of(setup.spec.rope), loader_),
        turns_(size_t{2} * setup.limits.max_rows * setup.spec.head_dim),
        linears_(setup_, device_),
        attention_(setup_, device_, stream_.get()),
        sampler_(setup_, step_.queue) {
    const model::Rope& rope = setup.spec.rope;
    step_.slots = slots_.view();
    step_.rope = {frequencies_.values.data(), rope.rotary_dim, setup.spec.head_dim, rope.factor,
                  turns_.data()};
  }
  ~CudaBackend() override { cudaStreamSynchronize(stream_.get()); }

  std::string device_name() const override { return device_.name; }

  DeviceMemory memory() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measuring free memory");
    return {.total_bytes = total, .free_bytes = free - std::min(free, kLaterBytes)};
  }

  std::unique_ptr<Matrix> make_matrix(model::Linear /*linear*/,
                                      std::span<const model::TensorView> parts) override {
    return load_matrix(parts, setup_.pages.dtype, loader_);
  }

  std::unique_ptr<Matrix> make_random_matrix(model::Linear linear, float amplitude, uint64_t seed) override {
    model::ModuleShape whole;
    for (const model::Module module : model::modules_of(setup_.spec, linear)) {
      const model::ModuleShape shape = model::shape_of(setup_.spec, module);
      whole = {.in = shape.in, .out = whole.out + shape.out};
    }
    auto matrix = std::make_unique<CudaMatrix>(whole.out, whole.in, stream_.get());
    fill_random(step_.queue, matrix->values.data(), int64_t{whole.out} * whole.in, amplitude, seed);
    return matrix;
  }

  std::unique_ptr<Vector> make_vector(std::span<const float> values) override {
    return std::make_unique<CudaVector>(values, loader_);
  }

  std::unique_ptr<Rows> make_rows(RowsKind kind, int cols) override {
    const bool of_logit_rows = kind == RowsKind::kSelected || kind == RowsKind::kLogits;
    const bool in_float32 = kind == RowsKind::kResidual || kind == RowsKind::kLogits;
    return std::make_unique<CudaRows>(of_logit_rows ? setup_.limits.max_logit_rows : setup_.limits.max_rows,
                                      cols, in_float32 ? model::DType::kFloat32 : setup_.pages.dtype,
                                      stream_.get());
  }

  void make_pool(int pages) override {
    invariant(!pool_, "the pool is made once");
    step_.pool = &pool_.emplace(setup_, pages);
  }

  std::unique_ptr<PackedAdapter> pack_adapter(const model::AdapterLayout& layout,
                                              std::span<const model::LoraMatrices> matrices) override {
    return pack_tiles(layout, matrices, setup_.pages.dtype);
  }

  std::unique_ptr<ResidentAdapter> place_adapter(const PackedAdapter& packed,
                                                 std::span<const int> pages) override {
    return pool_.value().place(static_cast<const CudaPackedAdapter&>(packed), pages);
  }

  void begin_step(const Batch& batch) override {
    invariant(pool_.has_value(), "the pool is made before the first step");
    invariant(batch.rows > 0 && batch.rows <= setup_.limits.max_rows, "a step's rows are within its limit");
    step_.bucket = row_bucket(batch.rows, setup_.limits.max_rows);
    step_.logit_rows = static_cast<int>(batch.logit_rows.size());
    adapters_ = has_adapters(batch.segments);
    const Forms forms = recorded() ? Forms::kNarrowOnly : Forms::kNarrowAndWide;
    slots_.stage(batch, step_.bucket, upload_);
    linears_.stage(batch, step_.bucket, forms, upload_);
    attention_.stage(batch, step_.bucket, forms, upload_);
    sampler_.stage(batch, upload_);
    upload_.send();
    if (step_.rope.rotary_dim > 0) compute_turns(step_.queue, step_.slots, step_.bucket, step_.rope);
  }

  void run_layers(const std::function<void()>& layers) override {
    recorded() ? graphs_.launch({step_.bucket, adapters_}, step_.queue.stream, layers) : layers();
  }

  void embed(const EmbedArgs& args) override {
    embed_rows(step_.queue, step_.slots, step_.bucket, values_of(args.tokens), values_of(args.positions),
               normed_residual(setup_.spec, args.residual, args.norm, args.out));
  }

  void linear(const LinearArgs& args) override { linears_.run(step_, args); }

  void attention(const AttentionArgs& args) override {
    attention_.run(step_.queue, {.slots = step_.slots,
                                 .kv = pool_->kv_of(args.layer),
                                 .window = setup_.spec.windows.at(args.layer),
                                 .scale = setup_.spec.attention_scales.at(args.layer),
                                 .queries = rows_of(args.queries).numbers(),
                                 .out = rows_of(args.out).numbers()});
  }

  void select_rows(const Rows& in, Rows& out) override {
    sampler_.select(rows_of(&in).numbers(), rows_of(&out).numbers(), rows_of(&in).cols());
  }

  void sample(Rows& logits) override { sampler_.sample(step_.slots, rows_of(&logits).floats()); }

  std::unique_ptr<PendingStep> end_step() override { return sampler_.send_results(); }

  void write_rows(Rows& rows, std::span<const float> values) override {
    rows_of(&rows).write(values, stream_.get());
  }

  std::vector<float> read_rows(const Rows& rows, int count) override {
    return rows_of(&rows).read(count, stream_.get());
  }

  void poison() override {
    if (pool_) pool_->poison(stream_.get());
    turns_.poison(stream_.get());
    linears_.poison(stream_.get());
    attention_.poison(stream_.get());
    sampler_.poison();
    wait_for(stream_.get());
  }

 private:
  bool recorded() const { return step_.bucket <= kMaxGraphRows; }

  BackendSetup setup_;
  DeviceInfo device_;
  Stream stream_ = make_stream();
  StepView step_;
  bool adapters_ = false;
  Copier loader_;
  Upload upload_;
  Slots slots_;
  CudaVector frequencies_;
  DeviceArray<float> turns_;
  Linears linears_;
  Attention attention_;
  Sampler sampler_;
  std::optional<PagePool> pool_;
  Graphs graphs_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const BackendSetup& setup) {
  cuda::check_computable(setup);
  return std::make_unique<cuda::CudaBackend>(setup);
}

int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

}  // namespace lorafleet::kernels
