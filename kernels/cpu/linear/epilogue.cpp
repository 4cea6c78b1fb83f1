// Activations, norms, the rotation of heads, and the write to the KV pages.
#include "kernels/cpu/linear/epilogue.h"

#include <algorithm>
#include <cmath>

#include "kernels/rotation.h"
#include "model/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/linear/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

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

// Unlike Min, it keeps a NaN.
HWY_INLINE Vec at_most(Vec x, float most) { return hn::IfThenElse(hn::Gt(x, splat(most)), splat(most), x); }

// What multiplies the activated gate.
HWY_INLINE Vec factor_of(model::Activation activation, Vec up) {
  if (activation != model::Activation::kClamped) return up;
  return hn::Sub(splat(1), at_most(hn::Neg(at_most(up, model::kClampLimit)), model::kClampLimit));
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
    case model::Activation::kSigmoid:
      return times_sigmoid(splat(1), x);
    case model::Activation::kClamped:
      x = at_most(x, model::kClampLimit);
      return times_sigmoid(x, hn::Mul(x, splat(model::kClampedSlope)));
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
      store_up_to(up == nullptr ? activated
                                : hn::Mul(activated, factor_of(activation, load(up + row * kLineCols + col))),
                  out + col, cols - col);
    }
  }
}

void multiply_by_activated(model::Activation activation, const float* gates, float* values, int count) {
  for (int i = 0; i < count; i += kLanes) {
    const Vec factors = activate(activation, load_up_to(gates + i, count - i));
    store_up_to(hn::Mul(load_up_to(values + i, count - i), factors), values + i, count - i);
  }
}

void cap_values(float cap, float* values, int count) {
  for (int i = 0; i < count; i += kLanes)
    store_up_to(capped(load_up_to(values + i, count - i), cap), values + i, count - i);
}

float mean_square(const float* values, int count) {
  return dot(values, values, count) / static_cast<float>(count);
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

HWY_INLINE void narrow(float value, Fp8& to) { to.code = std::isfinite(value) ? fp8_code(value) : Fp8::kNan; }

template <class Element>
HWY_INLINE void narrow_all(const float* from, int count, Element* to) {
  int i = 0;
  if constexpr (std::is_same_v<Element, Bfloat16>) {
    const hn::Rebind<uint16_t, Floats> halves;
    for (; i + kLanes <= count; i += kLanes) {
      const auto bits =
          hn::BitCast(Words(), hn::IfThenElse(hn::IsNaN(load(from + i)), splat(NAN), load(from + i)));
      const auto half =
          hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1)), hn::Set(Words(), 0x7fff));
      const auto rounded = hn::BitCast(hn::RebindToSigned<Floats>(), hn::ShiftRight<16>(hn::Add(bits, half)));
      hn::StoreU(hn::DemoteTo(halves, rounded), halves, &to[i].bits);
    }
  }
  for (; i < count; ++i) narrow(from[i], to[i]);
}

template <class Element>
void write_position(const float* key, const float* value, int head_dim, int token, Element* span) {
  std::array<Element, model::kMaxHeadSize> keys;
  narrow_all(key, head_dim, keys.data());
  for (int i = 0; i < head_dim; ++i) span[i * kSpanTokens + token] = keys[i];
  narrow_all(value, head_dim, span + (kSpanTokens + token) * head_dim);
}

// Turns one row's queries and keys, head by head, into what attention reads.
class HeadFinisher {
 public:
  HeadFinisher(const Context& context, const StoreKv& store, int row)
      : spec_(context.setup.spec),
        rope_(spec_.rope_of(store.rotation)),
        size_(store.cache.heads.head_dim),
        pairs_(store.rotation == model::Rotation::kNone ? 0 : rope_.rotary_dim / 2),
        rotation_(context.step.rotation(row, store.rotation)) {}

  void finish(const Norm& norm, float spanned_square, int index, float* head) const {
    if (spec_.attention.norms_span_heads) {
      const float scale = 1 / std::sqrt(spanned_square + norm.epsilon);
      const float* weights = values_of(norm.weight) + index * size_;
      for (int i = 0; i < size_; ++i) head[i] *= scale * weights[i];
    } else if (norm.weight != nullptr) {
      apply_norm(norm, head, head, size_);
    }
    if (rope_.interleaved) {
      std::array<float, model::kMaxHeadSize> before;
      std::copy_n(head, 2 * pairs_, before.begin());
      for (int i = 0; i < 2 * pairs_; ++i) head[i % 2 * pairs_ + i / 2] = before[i];
    }
    rotate(rotation_, pairs_, head);
  }

 private:
  const model::ModelSpec& spec_;
  const model::Rope& rope_;
  int size_;
  int pairs_;
  const float* rotation_;
};

void store_kv(const Context& context, const StoreKv& store, const QkvRow& row) {
  const model::ModelSpec& spec = context.setup.spec;
  const auto [kv_heads, size] = store.cache.heads;
  const RowPlace& place = context.step.place(row.row);
  const HeadFinisher finisher(context, store, row.row);
  prefetch_run(row.qkv, (spec.heads + 2 * kv_heads) * size * sizeof(float));
  prefetch_to_write(row.queries, spec.heads * size * sizeof(float));
  for (int kv_head = 0; kv_head < kv_heads && row.modules > 1; ++kv_head) {
    prefetch_to_write(context.pool->span_at(place.slot->page_tables, store.cache, kv_head, place.position),
                      context.setup.pages.kv_element_bytes() * kSpanTokens * size);
  }
  float* next = row.qkv;
  for (int head = 0; head < spec.heads; ++head, next += size) {
    std::copy_n(next, size, row.queries + head * size);
    finisher.finish(store.query_norm, row.spanned.queries, head, row.queries + head * size);
    if (store.gates != nullptr)
      std::copy_n(next += size, size, unwrap(*store.gates).row(row.row) + head * size);
  }
  multiply_by(query_factor(spec.rope_of(store.rotation), place.position), row.queries, spec.heads * size);
  if (row.modules == 1) return;

  if (row.modules == 2) std::copy_n(next, kv_heads * size, next + kv_heads * size);
  for (int kv_head = 0; kv_head < kv_heads; ++kv_head, next += size) {
    float* value = next + kv_heads * size;
    finisher.finish(store.key_norm, row.spanned.keys, kv_head, next);
    if (spec.attention.norms_values)
      multiply_by(1 / std::sqrt(mean_square(value, size) + store.key_norm.epsilon), value, size);
    std::byte* span = context.pool->span_at(place.slot->page_tables, store.cache, kv_head, place.position);
    with_kv_type(context.setup.pages, [&]<class Element>(Element) {
      write_position(next, value, size, place.position % kSpanTokens, reinterpret_cast<Element*>(span));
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
  with_kv_type(context.setup.pages, [&]<class Element>(Element) {
    Element* to = reinterpret_cast<Element*>(span) + place.position % kSpanTokens * spec.kv_elements();
    narrow_all(kv, spec.kv_elements(), to);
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
HWY_EXPORT(multiply_by_activated);
HWY_EXPORT(cap_values);
HWY_EXPORT(mean_square);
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

void multiply_by_activated(model::Activation activation, const float* gates, float* values, int count) {
  HWY_DYNAMIC_DISPATCH(multiply_by_activated)(activation, gates, values, count);
}

void cap_values(float cap, float* values, int count) { HWY_DYNAMIC_DISPATCH(cap_values)(cap, values, count); }

MeanSquares mean_squares_of(const model::ModelSpec& spec, const float* qkv) {
  const int queries = spec.heads * spec.head_dim;
  return {HWY_DYNAMIC_DISPATCH(mean_square)(qkv, queries),
          HWY_DYNAMIC_DISPATCH(mean_square)(qkv + queries, spec.kv_heads * spec.head_dim)};
}

void store_kv(const Context& context, const StoreKv& store, const QkvRow& row) {
  HWY_DYNAMIC_DISPATCH(store_kv)(context, store, row);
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
