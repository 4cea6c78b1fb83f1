// A back end and the float64 reference side by side, with the same random weights and the same steps.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "tests/kernels/devices.h"
#include "tests/kernels/random_quantized.h"
#include "tests/kernels/reference.h"

namespace lorafleet::kernels {

struct Shape {
  int hidden = 64;
  int intermediate = 128;
  int heads = 4;
  int kv_heads = 2;
  int head_dim = 16;
  int vocab = 333;
};

// Two Llama layers, without biases or windows.
model::ModelSpec spec_of(const Shape& shape = {});
void set_windows(model::ModelSpec& spec, const std::vector<int>& windows);
void set_latent(model::ModelSpec& spec, const model::LatentAttention& latent);
void set_experts(model::ModelSpec& spec, const model::Experts& experts, const std::vector<bool>& in_layer);

struct RigOptions {
  StepLimits limits = {.max_rows = 320,
                       .max_logit_rows = 160,
                       .max_slots = 160,
                       .max_model_len = 512,
                       .max_row_groups = 16384};
  std::optional<int> page_tokens;
  int pool_mib = 8;
  int unused_mib = 0;  // The pool has this much more, in front of the pages that are used.
  int threads = 2;
  int max_extra_vocab = 0;
  std::function<PartFormat(model::Module, int expert)> format_of;  // Floats if unset.
  // Each rank has a rig, which draws the whole model and gives its back end a slice. The model then has no
  // biases, and only kHidden and kResidual compare.
  model::TpRank tp_rank;
  Collectives* collectives = nullptr;
  double router_deviation = 1;  // Of its logits.
  Tuning tuning;
};

// A run and its segment. Position 0 opens the slot.
struct Sequence {
  int slot = 0;
  int position = 0;
  int rows = 1;
  std::vector<WeightedAdapter> adapters;
  int logit_rows = 0;  // This many of the last rows go through the head. They are scored.
};

enum class Half : uint8_t { kAttention, kMlp };

enum class Launch : uint8_t { kDirect, kThroughRunLayers };

// The pool starts as NaN, and its pages are handed out in a scattered order.
class Rig {
 public:
  Rig(const Device& device, model::ModelSpec spec, const RigOptions& options = {});

  Backend& backend() { return *backend_; }
  const model::ModelSpec& spec() const { return spec_; }
  Rows& rows(Buffer buffer) { return *rows_.at(buffer); }

  // An adapter on those modules of every layer and expert, which changes their outputs by about as much as W
  // does.
  WeightedAdapter adapter(int lora_rank, std::span<const model::Module> modules, float strength = 1);
  WeightedAdapter adapter(int lora_rank, model::Linear linear, float strength = 1);
  WeightedAdapter adapter(int lora_rank);
  WeightedAdapter adapter(const std::vector<LoraWeights>& weights);
  WeightedAdapter variant(const model::Adapter& adapter);
  int vocab_of(std::span<const WeightedAdapter> adapters) const { return reference_.vocab_of(adapters); }
  // Frees the base's weights. The next step draws others.
  void forget_weights();
  // The next adapter or slot takes its pages.
  void evict(const WeightedAdapter& adapter);

  // Neighbours with the same adapters share a segment. A slot opens with random tokens, as many as it can
  // hold.
  Batch batch(const std::vector<Sequence>& sequences);

  // Both sides take the values.
  void write(Buffer buffer, const Grid& values);
  Grid random(Buffer buffer, int row_count);
  Grid read(Buffer buffer, int row_count);
  const Grid& expected(Buffer buffer) { return reference_[buffer]; }
  testing::AssertionResult matches(Buffer buffer, double tolerance);

  // Each of these is one step, on both sides, and fills the buffers that it only writes with NaN first.
  void embed(const Batch& batch);
  void linear(const Batch& batch, int layer, model::Linear linear);
  // From kHidden: the QKV layer, or the latents and the queries; then attention.
  void attend(const Batch& batch, int layer);
  // From kHidden and kResidual, and back to them. A recording holds the half that it was made with.
  void half_layer(const Batch& batch, int layer, Half half, Launch launch = Launch::kDirect);
  // Random inputs for which the router's choice has at least that lead, so that no rounding changes it.
  Grid clearly_routed(const Batch& batch, int layer, double lead);
  // The whole decoder. kLogits does not outlast sampling; the tokens tell what it held.
  std::vector<model::ScoredToken> decode(const Batch& batch, Launch launch);
  // The back end's side of `decode` alone, with no wait.
  std::unique_ptr<PendingStep> launch_decoder(const Batch& batch, Launch launch);

 private:
  struct Layer {
    LinearWeights weights;
    LinearArgs args;
  };

  struct Placed {
    std::unique_ptr<ResidentAdapter> resident;
    std::vector<int> pages;
  };

  Grid draw(int row_count, int cols, double mean, double deviation);
  NormWeights draw_norm(int cols, model::NormKind kind);
  const Vector* upload(const Grid& vector);
  const Matrix* upload(model::Linear linear, const std::vector<Grid>& parts);
  const Matrix* draw_matrix(model::Linear linear, std::vector<Grid>& parts);
  const Layer& layer_at(int layer, model::Linear linear);
  AttentionArgs attention_of(int layer, const Rows* queries, Rows* out) const;
  Epilogue make_epilogue(int layer, model::Linear linear, LinearWeights& weights);
  void make_embedding();
  const ResidentAdapter* place(const model::AdapterLayout& layout, const PackedAdapter& packed);
  int take_page();
  void spoil(Buffer buffer, int row_count);
  void begin_step(const Batch& batch);
  void issue(int layer, model::Linear linear);
  void expect(int layer, model::Linear linear);
  void issue_layers();

  model::ModelSpec spec_;
  RigOptions options_;
  StepLimits limits_;
  model::PageLayout pages_;
  std::unique_ptr<Backend> backend_;  // Before its handles, so that it outlives them.
  std::vector<std::unique_ptr<Handle>> handles_;
  std::map<Buffer, std::unique_ptr<Rows>> rows_;
  std::map<Buffer, int> widths_;
  std::map<std::pair<int, model::Linear>, Layer> layers_;  // Made at their first use.
  std::map<const ResidentAdapter*, Placed> adapters_;
  EmbedArgs embedding_;
  Grid position_table_;
  NormWeights embedding_norm_;
  std::vector<int> free_pages_;
  std::map<int, int> slot_pages_;  // How many each slot has.
  uint64_t next_seed_ = 1;
  Reference reference_;
};

// Rows and their adapters.
using Mix = std::vector<std::pair<int, std::vector<WeightedAdapter>>>;

// Each run opens a slot. For the head, all rows are logit rows, without log-probabilities.
Batch batch_of(Rig& rig, model::Linear linear, const Mix& mix);

}  // namespace lorafleet::kernels
