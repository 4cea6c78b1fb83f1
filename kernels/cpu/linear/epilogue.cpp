// Activations, norms, the rotation of heads, and the write to the KV pages.
#include "kernels/cpu/linear/epilogue.h"

#include <algorithm>
#include <cmath>

#include "model/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/linear/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec times_sigmoid(Vec x, Vec of) {
  return hn::Div(x, hn::Add(splat(1), exponential(hn::Neg(of))));
}

// x Φ(x), with erfc by Abramowitz and Stegun's formula 7.1.26, which errs by under 1.5e-7.
HWY_INLINE Vec gelu(Vec x) {
  const Vec z = hn::Mul(hn::Abs(x), splat(0.70710678F));
  const Vec t = hn::Div(splat(1), hn::MulAdd(z, splat(0.3275911F), splat(1)));
  Vec series = splat(1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F}) {
    series = hn::MulAdd(series, t, splat(term));
  }
  const Vec tail = hn::Mul(hn::Mul(series, splat(0.5F)), exponential(hn::Neg(hn::Mul(z, z))));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)));
}

HWY_INLINE Vec activate(model::Activation activation, Vec x) {
  switch (activation) {
    case model::Activation::kSilu:
      return times_sigmoid(x, x);
    case model::Activation::kGelu:
      return gelu(x);
    case model::Activation::kGeluTanh: {
      // (1 + tanh u) / 2 is the sigmoid of 2 u, and the constant is 2 √(2 / π).
      const Vec cubic = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(0.044715F), splat(1)));
      return times_sigmoid(x, hn::Mul(cubic, splat(1.59576912F)));
    }
    case model::Activation::kRelu:
      break;
  }
  return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
}

void store_sums(const float* sums, const Destination& destination) {
  const auto [to, rows, first_col, cols] = destination;
  for (int row = 0; row < rows.count; ++row, sums += kLineCols) {
    float* out = to->row(rows.first + row) + first_col;
    for (int col = 0; col < cols; col += kLanes) store_up_to(load(sums + col), out + col, cols - col);
  }
}

void add_sums(const float* sums, const Destination& destination) {
  const auto [to, rows, first_col, cols] = destination;
  for (int row = 0; row < rows.count; ++row, sums += kLineCols) {
    float* out = to->row(rows.first + row) + first_col;
    for (int col = 0; col < cols; col += kLanes) {
      store_up_to(hn::Add(load(sums + col), load_up_to(out + col, cols - col)), out + col, cols - col);
    }
  }
}

void store_activated(model::Activation activation, const float* sums, const float* up,
                     const Destination& destination) {
  const auto [to, rows, first_col, cols] = destination;
  for (int row = 0; row < rows.count; ++row) {
    float* out = to->row(rows.first + row) + first_col;
    for (int col = 0; col < cols; col += kLanes) {
      const Vec activated = activate(activation, load(sums + row * kLineCols + col));
      store_up_to(up == nullptr ? activated : hn::Mul(activated, load(up + row * kLineCols + col)), out + col,
                  cols - col);
    }
  }
}

float mean_of(const float* values, int count) {
  Vec sum = splat(0);
  for (int i = 0; i < count; i += kLanes) sum = hn::Add(sum, load_up_to(values + i, count - i));
  return sum_of_lanes(sum) / static_cast<float>(count);
}

// `out` may be `in`.
void apply_norm(const Norm& norm, const float* in, float* out, int count) {
  const float mean = norm.kind == model::NormKind::kLayer ? mean_of(in, count) : 0;
  Vec squares = splat(0);
  for (int i = 0; i < count; i += kLanes) {
    const Vec centred = hn::Sub(load_up_to(in + i, count - i, mean), splat(mean));
    squares = hn::MulAdd(centred, centred, squares);
  }
  const Vec scale = splat(1 / std::sqrt(sum_of_lanes(squares) / static_cast<float>(count) + norm.epsilon));
  const float* weight = values_of(norm.weight);
  const float* bias = values_of(norm.bias);
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    const Vec scaled = hn::Mul(hn::Sub(load_up_to(in + i, left), splat(mean)), scale);
    const Vec shift = bias == nullptr ? splat(0) : load_up_to(bias + i, left);
    store_up_to(hn::MulAdd(scaled, load_up_to(weight + i, left), shift), out + i, left);
  }
}

void rotate(const float* rotation, int pairs, float* head) {
  for (int i = 0; i < pairs; i += kLanes) {
    const int left = pairs - i;
    const Vec cosines = load_up_to(rotation + i, left);
    const Vec sines = load_up_to(rotation + pairs + i, left);
    const Vec first = load_up_to(head + i, left);
    const Vec second = load_up_to(head + pairs + i, left);
    store_up_to(hn::NegMulAdd(second, sines, hn::Mul(first, cosines)), head + i, left);
    store_up_to(hn::MulAdd(first, sines, hn::Mul(second, cosines)), head + pairs + i, left);
  }
}

HWY_INLINE void narrow(float value, float& to) { to = value; }

// To nearest even. A NaN's payload could carry into the sign.
HWY_INLINE void narrow(float value, Bfloat16& to) {
  const auto bits = std::bit_cast<uint32_t>(value);
  to.bits = std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class Element>
void write_position(const float* key, const float* value, int head_dim, int token, Element* span) {
  Element* values = span + (kSpanTokens + token) * head_dim;
  for (int i = 0; i < head_dim; ++i) {
    narrow(key[i], span[i * kSpanTokens + token]);
    narrow(value[i], values[i]);
  }
}

void store_kv(const Context& context, const StoreKv& store, int row, float* qkv, float* queries) {
  const model::ModelSpec& spec = context.setup.spec;
  for (int index = 0; index < spec.heads + spec.kv_heads; ++index) {
    float* head = qkv + index * spec.head_dim;
    const Norm& norm = index < spec.heads ? store.query_norm : store.key_norm;
    if (norm.weight != nullptr) apply_norm(norm, head, head, spec.head_dim);
    rotate(context.step.rotation(row), spec.rope.rotary_dim / 2, head);
  }
  std::copy_n(qkv, spec.heads * spec.head_dim, queries);

  const RowPlace& place = context.step.place(row);
  for (int kv_head = 0; kv_head < spec.kv_heads; ++kv_head) {
    const float* key = qkv + (spec.heads + kv_head) * spec.head_dim;
    std::byte* span = context.pool->span_at(place.slot->page_tables, store.cache, kv_head, place.position);
    with_element_type(context.setup.pages.dtype, [&]<class Element>(Element) {
      write_position(key, key + spec.kv_heads * spec.head_dim, spec.head_dim, place.position % kSpanTokens,
                     reinterpret_cast<Element*>(span));
    });
  }
}

void rotate_latent_part(const Context& context, int row, const float* in, float* out) {
  const model::ModelSpec& spec = context.setup.spec;
  const int pairs = spec.rope.rotary_dim / 2;
  for (int i = 0; i < 2 * pairs; ++i) out[spec.latent.interleaved ? i % 2 * pairs + i / 2 : i] = in[i];
  rotate(context.step.rotation(row), pairs, out);
}

void store_latents(const Context& context, const StoreLatents& store, int row, float* latents,
                   float* query_latent) {
  const model::ModelSpec& spec = context.setup.spec;
  if (query_latent != nullptr) apply_norm(store.query_norm, latents, query_latent, spec.latent.query_rank);
  float* kv = latents + spec.latent.query_rank;
  apply_norm(store.kv_norm, kv, kv, spec.latent.kv_rank);
  std::array<float, model::kMaxLatentPart> rotated;
  HWY_NAMESPACE::rotate_latent_part(context, row, kv + spec.latent.kv_rank, rotated.data());
  std::copy_n(rotated.data(), spec.rope.rotary_dim, kv + spec.latent.kv_rank);

  const RowPlace& place = context.step.place(row);
  std::byte* span = context.pool->span_at(place.slot->page_tables, store.cache, 0, place.position);
  with_element_type(context.setup.pages.dtype, [&]<class Element>(Element) {
    Element* to = reinterpret_cast<Element*>(span) + place.position % kSpanTokens * spec.kv_elements();
    for (int i = 0; i < spec.kv_elements(); ++i) narrow(kv[i], to[i]);
  });
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(store_sums);
HWY_EXPORT(add_sums);
HWY_EXPORT(add_multiple);
HWY_EXPORT(store_activated);
HWY_EXPORT(apply_norm);
HWY_EXPORT(store_kv);
HWY_EXPORT(store_latents);
HWY_EXPORT(rotate_latent_part);

void store_sums(const float* sums, const Destination& destination) {
  HWY_DYNAMIC_DISPATCH(store_sums)(sums, destination);
}

void add_sums(const float* sums, const Destination& destination) {
  HWY_DYNAMIC_DISPATCH(add_sums)(sums, destination);
}

void add_multiple(float factor, const float* values, float* to, int count) {
  HWY_DYNAMIC_DISPATCH(add_multiple)(factor, values, to, count);
}

void store_activated(model::Activation activation, const float* sums, const float* up,
                     const Destination& destination) {
  HWY_DYNAMIC_DISPATCH(store_activated)(activation, sums, up, destination);
}

void normalize(const Norm& norm, const float* in, float* out, int count) {
  HWY_DYNAMIC_DISPATCH(apply_norm)(norm, in, out, count);
}

void multiply_by(float factor, float* values, int count) {
  if (factor != 1) std::for_each_n(values, count, [factor](float& value) { value *= factor; });
}

void store_kv(const Context& context, const StoreKv& store, int row, float* qkv, float* queries) {
  HWY_DYNAMIC_DISPATCH(store_kv)(context, store, row, qkv, queries);
}

void store_latents(const Context& context, const StoreLatents& store, int row, float* latents,
                   float* query_latent) {
  HWY_DYNAMIC_DISPATCH(store_latents)(context, store, row, latents, query_latent);
}

void rotate_latent_part(const Context& context, int row, const float* in, float* out) {
  HWY_DYNAMIC_DISPATCH(rotate_latent_part)(context, row, in, out);
}

}  // namespace lorafleet::kernels::cpu
#endif
