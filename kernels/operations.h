// The arguments of a back end's operations, and the handles that they name.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#include "adapter/lower/extras.h"
#include "kernels/columns.h"
#include "kernels/training/table.h"
#include "model/cache.h"
#include "model/spec.h"

namespace lorafleet::kernels {

// A handle frees its memory when destroyed, which must be before its back end is. What lies behind one (type,
// padding, element order) is known only to the back end that made it.
class Handle {
 public:
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  virtual ~Handle() = default;
};

class Vector : public Handle {};  // A bias or a norm's weights.

// Base weights [out, in], in the model's type or quantized.
class Matrix : public Handle {
 public:
  // Unless it is kFloat, each row of the input is scaled to span this coding's numbers, and rounded to them,
  // before it meets these weights. Adapters get the input as it was.
  Coding input_coding = Coding::kFloat;
  float input_scale = 0;  // If set, it is every row's scale, and what it cannot span is clamped.
  // Null, or [2, in]: shifts that are first added to the input, and smoothing that then multiplies it.
  std::unique_ptr<Vector> input_change;
  int input_rotation = 0;    // The block for rotate_blocks, which follows `input_change`.
  int offloaded_place = -1;  // Its layer's, after Backend::offload.

  bool changes_input() const {
    return input_coding != Coding::kFloat || input_change != nullptr || input_rotation > 0;
  }
};

class Rows : public Handle {};           // Activations [rows, cols].
class PackedAdapter : public Handle {};  // An adapter's tiles in host memory.

// Where an adapter's extras lie in the pool.
struct ResidentExtras {
  const int* pages = nullptr;  // All of the adapter's, in the device's memory.
  int first_tile = 0;
  model::Reach reach = model::Reach::kNone;
  int vocab = 0;
};

// The table of an adapter whose tiles lie in the pool.
class ResidentAdapter : public Handle {
 public:
  ResidentExtras extras;
};

enum class RowsKind : uint8_t {
  kHidden,    // [max_rows, cols]: the input of a linear layer or of attention.
  kResidual,  // [max_rows, cols]
  kSelected,  // [max_logit_rows, cols]: the head's input.
  kLogits,    // [max_logit_rows, cols], float32. A row uses as many columns as its vocabulary has tokens.
};

// Every operation also applies the extras of each row's adapters, as adapter/lower/extras.h defines them.

struct Norm {
  static constexpr int kNoSite = -1;  // Only for `combine`.

  const Vector* weight = nullptr;  // Null if the model has no such norm.
  const Vector* bias = nullptr;    // NormKind::kLayer only.
  model::NormKind kind = model::NormKind::kRms;
  float epsilon = 0;
  int site = 0;  // Where an adapter keeps its own weight and bias for this norm; or kNoSite.
};

inline Norm norm_at(const model::ModelSpec& spec, int layer, model::NormSite site, const Vector* weight,
                    const Vector* bias = nullptr) {
  const model::NormSpec norm = norm_spec(spec, site);
  return {weight, bias, norm.kind, norm.epsilon, site_of(layer, site)};
}

// residual = multiplier × (tokens[the slot's token] + positions[position]);  out = norm(residual).
struct EmbedArgs {
  const Matrix* tokens = nullptr;     // Made as the head is, so that a tied head can be the same matrix.
  const Matrix* positions = nullptr;  // Made the same way; null with rotary positions.
  Rows* residual = nullptr;
  Norm norm;
  Rows* out = nullptr;  // Null for no norm.
  float multiplier = 1;
  bool adapted = true;  // False for a table that no adapter changes.
};

// ---- Epilogues: what a linear layer does with its result, y.

// y is queries, keys and values. Norms and rotates the heads as model::AttentionTraits says, writes keys and
// values to the slot's pages, and queries to `out`. A linear layer of two modules has keys that are also the
// values, and one of one module has only queries. Rotated pairs lie as Rope has them without `interleaved`.
struct StoreKv {
  Norm query_norm;  // The two have the same epsilon.
  Norm key_norm;
  model::CachePlace cache;
  model::Rotation rotation = model::Rotation::kFirst;
  Rows* gates = nullptr;  // With gated attention: as `out`.
};

// out = activation(gate) × up, or activation(up) if the linear layer has no gate.
struct Activate {
  model::Activation activation = model::Activation::kSilu;
};

// residual += multiplier × y;  out = norm(residual).
struct AddAndNorm {
  Rows* residual = nullptr;
  Norm norm;
  float multiplier = 1;
};

// For a linear layer on the logit rows: out = multiplier × y, and then capped as attention's scores are.
struct StoreLogits {
  float multiplier = 1;
  float cap = 0;
};

// out = y.
struct Store {
  bool add_up = false;  // Without it, a row-parallel layer leaves this rank's share.
};

// y is the query latent, the KV latent and the key's rotary part. Norms the KV latent, rotates the rotary
// part, and writes both to the slot's pages. The normed query latent goes to `out`, which is null without
// one.
struct StoreLatents {
  Norm query_norm;  // The two have the same epsilon.
  Norm kv_norm;
  model::CachePlace cache;
};

// y is a router's. Chooses each row's experts and their weights from y in float32, as model::Experts says,
// and keeps them for the next `experts`. Of equal scores the lower index wins. `out` is null.
struct Route {
  const Vector* choice_bias = nullptr;    // [experts], with Scoring::kSigmoid.
  const Vector* expert_scales = nullptr;  // [experts], or null. They take the place of Experts::scale.
};

using Epilogue = std::variant<StoreKv, Activate, AddAndNorm, StoreLogits, Store, StoreLatents, Route>;

// The stages: base and shrink; an all-reduce of the shrink if fully sharded; expand; DoRA's gain; an
// all-reduce if row-parallel; the bias, once; the epilogue. Together:
// y = W in + the sum over the row's adapters of strength × scale × B (A in) + bias;  out = epilogue(y).
struct LinearArgs {
  int layer = 0;
  model::Linear linear = {};
  const Rows* in = nullptr;
  const Matrix* weight = nullptr;
  const Vector* bias = nullptr;  // Or null.
  Epilogue epilogue;
  Rows* out = nullptr;  // Never `in`.
  Table kept;           // If set, it gets this rank's y. Only in a step of at most kMaxGraphRows.
};

// Attention over each slot's pages, causal but for Run::sees_until. It reads no page that lies wholly before
// the window.
struct AttentionArgs {
  model::CachePlace cache;
  int window = 0;  // A row sees this many positions, itself included; 0 for all.
  float scale = 1;
  const Rows* queries = nullptr;  // [rows, heads × head_dim]
  Rows* out = nullptr;            // The same shape.
  const Vector* sinks = nullptr;  // [heads], or null.
  float cap = 0;                  // See model::AttentionTraits.
};

// Rotates the queries, and attends as if each position's keys and values were `kv_up`, with the row's
// adapters, times its latent. They are never made: a head's query is taken through the key rows of `kv_up`
// into the latent's space, and the mean of the latents comes back through the value rows. No adapter replaces
// rows of `kv_up`.
struct LatentAttentionArgs {
  int layer = 0;
  model::Linear linear = {};  // That of `kv_up`.
  const Matrix* kv_up = nullptr;
  AttentionArgs attention;  // Its `out` is [rows, heads × value_dim].
};

// One linear layer of all a layer's experts.
struct ExpertMatrix {
  model::Linear linear = {};
  const Matrix* weight = nullptr;
  // [experts, modules, out], or null. Of ranks that share an expert, only one has down's.
  const Vector* bias = nullptr;
  Table kept;  // If set, it gets the outputs, with their bias: row by row, and choice by choice.
};

// y = shared + the sum, over the experts that Route chose for the row, of weight × down(activation(gate(in))
// × up(in)), each with the row's LoRAs for that expert. Then an all-reduce, and the epilogue.
struct ExpertsArgs {
  int layer = 0;
  const Rows* in = nullptr;
  ExpertMatrix gate_up;
  ExpertMatrix down;
  model::Activation activation = model::Activation::kSilu;
  const Rows* shared = nullptr;        // This rank's share; or null.
  std::optional<AddAndNorm> epilogue;  // Without one, out = y.
  Rows* out = nullptr;                 // May be `in`.
};

struct Columns {
  const Rows* rows = nullptr;
  ColumnOrder order;
};

// The element-wise work between products:
//   out = multiplier × norm(in) × activation(gate) + added_multiplier × added;  normed = next_norm(out).
// Any part but `in` and `out` may be missing. The norms are RMS norms. `out` may be what is read from `in` or
// `added` in plain order.
struct CombineArgs {
  Columns in;
  Norm norm;
  int norm_cols = 0;  // So many columns at a time are normed, each time with the same weights; 0 for all.
  float multiplier = 1;
  Columns gate;
  model::Activation activation = model::Activation::kSigmoid;
  const Rows* added = nullptr;
  float added_multiplier = 1;
  Rows* out = nullptr;
  Norm next_norm;
  Rows* normed = nullptr;
};

// Takes each slot's state from its run's first position to its last, as model::DeltaNet says. At position 0
// the state is zeros, whatever the pages hold.
struct DeltaNetArgs {
  model::CachePlace cache;
  // Before the convolution. A head's elements are neighbours, and so are the values of one key head.
  Columns queries;
  Columns keys;
  Columns values;
  Columns writes;  // These two have a column for each value head.
  Columns decays;
  const Vector* convolution = nullptr;  // [key heads, taps, DeltaNet::channels]
  const Vector* rates = nullptr;        // [value heads], as is the next.
  const Vector* decay_bias = nullptr;
  Rows* out = nullptr;  // [rows, value heads × value_dim]
};

// What a model's layers are made of.
class Operations {
 public:
  virtual ~Operations() = default;

  virtual void embed(const EmbedArgs& args) = 0;
  virtual void linear(const LinearArgs& args) = 0;
  virtual void attention(const AttentionArgs& args) = 0;
  virtual void latent_attention(const LatentAttentionArgs& args) = 0;
  virtual void delta_net(const DeltaNetArgs& args) = 0;
  virtual void combine(const CombineArgs& args) = 0;
  virtual void experts(const ExpertsArgs& args) = 0;
};

}  // namespace lorafleet::kernels
