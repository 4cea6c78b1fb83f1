// The arguments of a back end's operations, and the handles that they name.
#pragma once

#include <cstdint>
#include <variant>

#include "model/arrays.h"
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

class Matrix : public Handle {};         // Base weights [out, in], in the model's type or quantized.
class Vector : public Handle {};         // A bias or a norm's weights.
class Rows : public Handle {};           // Activations [rows, cols].
class PackedAdapter : public Handle {};  // An adapter's tiles in host memory.

// Where an adapter's arrays lie in the pool.
struct ResidentArrays {
  const int* pages = nullptr;  // All of the adapter's, in the device's memory.
  int first_tile = 0;
  model::Reach reach = model::Reach::kNone;
  int vocab = 0;
};

// The table of an adapter whose tiles lie in the pool.
class ResidentAdapter : public Handle {
 public:
  ResidentArrays arrays;
};

enum class RowsKind : uint8_t {
  kHidden,    // [max_rows, cols]: the input of a linear layer or of attention.
  kResidual,  // [max_rows, cols]
  kSelected,  // [max_logit_rows, cols]: the head's input.
  kLogits,    // [max_logit_rows, cols], float32. A row uses as many columns as its vocabulary has tokens.
};

// Every operation also applies the arrays of each row's adapters, as model/arrays.h defines them.

// Of the spec's kind and epsilon.
struct Norm {
  const Vector* weight = nullptr;
  const Vector* bias = nullptr;  // NormKind::kLayer only.
};

// residual = tokens[the slot's token] + positions[position];  out = norm(residual).
struct EmbedArgs {
  const Matrix* tokens = nullptr;     // Made as Linear::kHead, so that a tied head can be the same matrix.
  const Matrix* positions = nullptr;  // Made the same way; null with rotary positions.
  Rows* residual = nullptr;
  Norm norm;
  Rows* out = nullptr;
};

// After kQkv: norms and rotates the heads, writes keys and values to the slot's pages, and queries to `out`.
struct StoreKv {
  const Vector* query_norm = nullptr;  // [head_dim]; both null without ModelSpec::qk_norm.
  const Vector* key_norm = nullptr;
};

// After kGateUp and kSharedGateUp: out = activation(gate) × up, or activation(up) without a gate.
struct Activate {};

// After kOutput and kDown: residual += y;  out = norm(residual).
struct AddAndNorm {
  Rows* residual = nullptr;
  Norm norm;
};

// After kHead, which runs on the logit rows and their segments: out = y.
struct StoreLogits {};

// After kQuery and kSharedDown: out = y. There is no all-reduce, so kSharedDown leaves this rank's share.
struct Store {};

// After kLatents: norms the KV latent, rotates the key's rotary part, and writes both to the slot's pages.
// The normed query latent goes to `out`, which is null if the model has none. Both norms are RMS norms with
// kLatentNormEpsilon, at the sites NormSite::kQuery and NormSite::kKey.
struct StoreLatents {
  const Vector* query_norm = nullptr;  // [query_rank]
  const Vector* kv_norm = nullptr;     // [kv_rank]
};

// After kRouter: chooses each row's experts and their weights from y in float32, as model::Experts says, and
// keeps them for the next `experts`. Of equal scores the lower index wins. `out` is null.
struct Route {
  const Vector* choice_bias = nullptr;  // [experts], with Scoring::kSigmoid.
};

using Epilogue = std::variant<StoreKv, Activate, AddAndNorm, StoreLogits, Store, StoreLatents, Route>;

// The stages: base and shrink; an all-reduce of the shrink if fully sharded; expand; DoRA's gain; an
// all-reduce if row-parallel; the bias, once; the epilogue. Together:
// y = W in + the sum over the row's adapters of strength × scale × B (A in) + bias;  out = epilogue(y).
struct LinearArgs {
  int layer = 0;
  model::Linear linear = model::Linear::kQkv;
  const Rows* in = nullptr;
  const Matrix* weight = nullptr;
  const Vector* bias = nullptr;  // Or null.
  Epilogue epilogue;
  Rows* out = nullptr;  // Never `in`.
};

// Causal attention over each slot's pages, with the layer's window and scale.
struct AttentionArgs {
  int layer = 0;
  const Rows* queries = nullptr;  // [rows, heads × head_dim]
  Rows* out = nullptr;            // The same shape.
};

// Rotates the queries, and attends as if each position's keys and values were `kv_up`, with the row's
// adapters, times its latent. They are never made: a head's query is taken through the key rows of `kv_up`
// into the latent's space, and the mean of the latents comes back through the value rows. No adapter replaces
// rows of `kv_up`.
struct LatentAttentionArgs {
  int layer = 0;
  const Rows* queries = nullptr;  // [rows, heads × head_dim]
  const Matrix* kv_up = nullptr;  // Made as Linear::kKvUp, which dequantizes.
  Rows* out = nullptr;            // [rows, heads × value_dim]
};

// y = shared + the sum, over the experts that Route chose for the row, of weight × down(activation(gate(in))
// × up(in)), each with the row's LoRAs for that expert. Then an all-reduce, and the epilogue.
struct ExpertsArgs {
  int layer = 0;
  const Rows* in = nullptr;
  const Matrix* gate_up = nullptr;
  const Matrix* down = nullptr;
  const Rows* shared = nullptr;  // This rank's share; or null.
  AddAndNorm epilogue;
  Rows* out = nullptr;  // May be `in`.
};

}  // namespace lorafleet::kernels
