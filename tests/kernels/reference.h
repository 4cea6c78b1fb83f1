// The back end's operations as plain float64 loops.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "kernels/backend.h"
#include "tests/kernels/reference_variants.h"

namespace lorafleet::kernels {

// The activations of a decoder.
enum class Buffer : uint8_t {
  kResidual,
  kHidden,
  kQueries,
  kAttended,
  kActivated,
  kSelected,
  kLogits,
  kQueryLatent,
  kSharedActivated,
  kShared,
  kNone
};

Buffer input_of(model::Linear linear);
Buffer input_of(const model::ModelSpec& spec, model::Linear linear);  // Queries may have no latent.
Buffer output_of(model::Linear linear);

struct LinearWeights {
  std::vector<Grid> parts;  // [out, in], as model::rank_parts_of lists them.
  Grid bias;
  NormWeights norm;  // For AddAndNorm.
  NormWeights query_norm;
  NormWeights key_norm;
  Grid choice_bias;
};

struct Routing {
  std::vector<int> experts;
  std::vector<double> weights;
  double lead = 0;  // The choice stands while no logit moves by half of this.
};

Routing route(const model::Experts& experts, std::vector<double> scores, const Grid& choice_bias);

struct LoraWeights {
  model::LoraTarget target;
  Grid a;
  Grid b;
};

class Reference {
 public:
  Reference(model::ModelSpec spec, DType kv_type, int max_extra_vocab)
      : spec_(std::move(spec)), kv_type_(kv_type), max_extra_vocab_(max_extra_vocab) {}

  Grid& operator[](Buffer buffer) { return buffers_[buffer]; }
  void add_adapter(const ResidentAdapter* adapter, std::vector<LoraWeights> weights);
  void add_variant(const ResidentAdapter* adapter, model::Adapter variant);
  // A row's logits past this many are zeros.
  int vocab_of(std::span<const WeightedAdapter> adapters) const;

  void begin_step(const Batch& batch);
  void embed(const Grid& tokens, const Grid& positions, const NormWeights& norm);
  void linear(int layer, model::Linear linear, const LinearWeights& weights);
  void attention(int layer);
  void latent_attention(int layer, const LinearWeights& kv_up);
  // After Linear::kRouter, from kHidden and kShared. The norm is `down`'s.
  void experts(int layer, const LinearWeights& gate_up, const LinearWeights& down);
  const std::vector<Routing>& routings() const { return routings_; }
  void select_rows();
  void store_token(const LogitRow& row, model::Token token);

 private:
  struct Place {
    int slot;
    int position;
  };

  // Calls visit(variant, strength) for each that was added with add_variant.
  template <class Visit>
  void for_each_variant(std::span<const WeightedAdapter> adapters, const Visit& visit) const;
  NormWeights norm_of(int row, NormWeights base, int layer, model::NormSite site) const;
  Grid project(int layer, model::Linear linear, const LinearWeights& weights);
  void add_adapters(int layer, model::Module module, const Grid& in, int first_col, Grid& y) const;
  void store_kv(int layer, const LinearWeights& weights, Grid y);
  void store_latents(int layer, const LinearWeights& weights, Grid y);
  void cache(int layer, Place place, std::vector<double> values);
  void add_and_norm(int layer, model::Linear linear, const Grid& y, const NormWeights& norm);
  // A module without a bias, as the segment's adapters leave it.
  ModuleWeights merged(const Grid& base, const Segment& segment,
                       std::tuple<int, model::Module, int> place) const;
  void rotate(Place place, double* head) const;
  Grid activated(const Grid& y) const;
  Grid normalized(Grid rows, const NormWeights& norm, int layer, model::NormSite site) const;

  model::ModelSpec spec_;
  DType kv_type_;
  int max_extra_vocab_;
  std::map<Buffer, Grid> buffers_;
  std::map<const ResidentAdapter*, std::vector<LoraWeights>> adapters_;
  std::map<const ResidentAdapter*, model::Adapter> variants_;
  std::map<int, SlotOpening> slots_;
  std::map<std::pair<int, int>, std::vector<std::vector<double>>>
      kv_;  // (slot, layer), position: keys and values, or latents.
  Batch batch_;
  std::vector<Place> places_;
  std::vector<Routing> routings_;
};

}  // namespace lorafleet::kernels
