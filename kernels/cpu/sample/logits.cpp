// The sums, searches and draw of sampling.
#include "kernels/cpu/sample/logits.h"

#include <algorithm>
#include <cmath>

#include "kernels/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sample/logits.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Sums move to float64 after this many tokens, so that a long tail of small weights is not rounded away.
constexpr int kTokensPerSum = 64 * kLanes;

bool all_finite(Logits logits) {
  const int count = static_cast<int>(logits.size());
  auto finite = hn::IsFinite(splat(0));
  for (int i = 0; i < count; i += kLanes)
    finite = hn::And(finite, hn::IsFinite(load_up_to(&logits[i], count - i)));
  return hn::AllTrue(Floats(), finite);
}

void find_highest(Logits logits, std::span<model::TokenValue> top) {
  const int count = static_cast<int>(logits.size());
  const int wanted = static_cast<int>(top.size());
  // Puts a token in place of the one at `place`, and moves it up past lower ones.
  const auto insert = [&](int place, model::Token token) {
    for (; place > 0 && top[place - 1].value < logits[token]; --place) top[place] = top[place - 1];
    top[place] = {token, logits[token]};
  };
  for (int token = 0; token < wanted; ++token) insert(token, token);
  for (int i = wanted; i < count; i += kLanes) {
    const Vec values = load_up_to(&logits[i], count - i, -kInfinity);
    if (hn::AllFalse(Floats(), hn::Gt(values, splat(top.back().value)))) continue;
    for (int token = i; token < std::min(count, i + kLanes); ++token) {
      if (logits[token] > top.back().value) insert(wanted - 1, token);
    }
  }
}

double exponentiate(Logits logits, float highest, float temperature, float* weights) {
  const int count = static_cast<int>(logits.size());
  double total = 0;
  for (int first = 0; first < count; first += kTokensPerSum) {
    Vec sums = splat(0);
    for (int i = first; i < std::min(count, first + kTokensPerSum); i += kLanes) {
      const Vec below = hn::Sub(load_up_to(&logits[i], count - i, -kInfinity), splat(highest));
      const Vec values = exponential(hn::Div(below, splat(temperature)));
      store_up_to(values, weights + i, count - i);
      sums = hn::Add(sums, values);
    }
    total += sum_of_lanes(sums);
  }
  return total;
}

double mass_from(Logits logits, const float* weights, float floor) {
  const int count = static_cast<int>(logits.size());
  double total = 0;
  for (int first = 0; first < count; first += kTokensPerSum) {
    Vec sums = splat(0);
    for (int i = first; i < std::min(count, first + kTokensPerSum); i += kLanes) {
      const auto kept = hn::Ge(load_up_to(&logits[i], count - i, std::nanf("")), splat(floor));
      sums = hn::Add(sums, hn::IfThenElseZero(kept, weights ? load_up_to(weights + i, count - i) : splat(1)));
    }
    total += sum_of_lanes(sums);
  }
  return total;
}

// The winner has the highest weight / -log(u). As -log(u) ≥ 1 - u ≥ 2^-24, few tokens need their logarithm
// taken, and the least likely ones need no random number.
model::Token draw_token(Logits logits, const float* weights, float floor, model::Token favourite,
                        uint64_t key) {
  const int count = static_cast<int>(logits.size());
  model::Token winner = favourite;
  float best = weights[favourite] / -std::log(draw_uniform(key, favourite));
  for (int i = 0; i < count; i += kLanes) {
    const auto may_win = hn::And(hn::Ge(load_up_to(&logits[i], count - i), splat(floor)),
                                 hn::Gt(load_up_to(weights + i, count - i), splat(best * 0x1p-24F)));
    if (hn::AllFalse(Floats(), may_win)) continue;
    for (int token = i; token < std::min(count, i + kLanes); ++token) {
      const float u = draw_uniform(key, token);
      if (weights[token] <= best * (1 - u) || logits[token] < floor) continue;
      if (const float ratio = weights[token] / -std::log(u); ratio > best) {
        best = ratio;
        winner = token;
      }
    }
  }
  return winner;
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(all_finite);
HWY_EXPORT(find_highest);
HWY_EXPORT(exponentiate);
HWY_EXPORT(mass_from);
HWY_EXPORT(draw_token);

bool all_finite(Logits logits) { return HWY_DYNAMIC_DISPATCH(all_finite)(logits); }

void find_highest(Logits logits, std::span<model::TokenValue> top) {
  HWY_DYNAMIC_DISPATCH(find_highest)(logits, top);
}

double exponentiate(Logits logits, float highest, float temperature, float* weights) {
  return HWY_DYNAMIC_DISPATCH(exponentiate)(logits, highest, temperature, weights);
}

double mass_from(Logits logits, const float* weights, float floor) {
  return HWY_DYNAMIC_DISPATCH(mass_from)(logits, weights, floor);
}

model::Token draw_token(Logits logits, const float* weights, float floor, model::Token favourite,
                        uint64_t key) {
  return HWY_DYNAMIC_DISPATCH(draw_token)(logits, weights, floor, favourite, key);
}

}  // namespace lorafleet::kernels::cpu
#endif
