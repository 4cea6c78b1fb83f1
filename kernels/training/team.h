// The backward pass's element-wise work is written once, for both back ends.
//
// A work is a plain struct with items() and run(team, item). Items are independent. A team is a CPU thread
// with its vector lanes, or a warp. It has:
//   each(count, body)  calls body(i) for each i, in any order, and returns when all have ended;
//   sum(count, term) and highest(count, term)  give every member the result;
//   each_apart(count, body)  calls body(alone, i), where `alone` has a `sum` that needs no other member.
// Code outside those calls runs on every member, so it must not write memory.
#pragma once

#include <cmath>

#include "kernels/training/table.h"
#include "model/spec.h"
#include "model/training.h"

#ifdef __CUDACC__
#define LORAFLEET_WORK __device__
#else
#define LORAFLEET_WORK
#endif

namespace lorafleet::kernels {

using model::Sloped;

LORAFLEET_WORK inline float logistic(float x) { return 1 / (1 + expf(x < -87 ? 87 : -x)); }

// e^x for an x of at most 0. The floor keeps products of it from being subnormal, which is slow on a CPU.
LORAFLEET_WORK inline float faded(float x) { return expf(x < -40 ? -40 : x); }

// x × logistic(inner)
LORAFLEET_WORK inline Sloped times_logistic(float x, Sloped inner) {
  const float share = logistic(inner.value);
  return {x * share, share * (1 + x * (1 - share) * inner.slope)};
}

LORAFLEET_WORK inline Sloped activation_at(model::Activation activation, float x) {
  using model::Activation;
  if (activation == Activation::kSilu) return times_logistic(x, {x, 1});
  if (activation == Activation::kGeluTanh)
    return times_logistic(x,
                          {1.59576912F * x * (1 + 0.044715F * x * x), 1.59576912F * (1 + 0.134145F * x * x)});
  if (activation == Activation::kGelu) {
    const float share = 0.5F * (1 + erff(x * 0.70710678F));
    return {x * share, share + x * 0.39894228F * expf(-0.5F * x * x)};
  }
  if (activation == Activation::kSigmoid) return {logistic(x), logistic(x) * (1 - logistic(x))};
  if (activation == Activation::kRelu) return x > 0 ? Sloped{x, 1} : Sloped{};
  const float gate = x > model::kClampLimit ? model::kClampLimit : x;
  const Sloped clamped = times_logistic(gate, {model::kClampedSlope * gate, model::kClampedSlope});
  return {clamped.value, x > model::kClampLimit ? 0 : clamped.slope};
}

// What multiplies the activated gate.
LORAFLEET_WORK inline Sloped factor_at(model::Activation activation, float up) {
  if (activation != model::Activation::kClamped) return {up, 1};
  if (fabsf(up) <= model::kClampLimit) return {up + 1, 1};
  return {(up < 0 ? -model::kClampLimit : model::kClampLimit) + 1, 0};
}

// cap × tanh(x / cap)
LORAFLEET_WORK inline float under_cap(float x, float cap) { return 2 * cap * logistic(2 * x / cap) - cap; }

struct NormValues {
  const float* weight = nullptr;  // Null for no norm.
  float epsilon = 0;
  bool centres = false;  // A layer norm.
};

// Turns `gradient`, of the norm's output, into that of its input.
template <class Team>
LORAFLEET_WORK void undo_norm(const Team& team, const NormValues& norm, const float* in, float* gradient,
                              int count) {
  const float* weight = norm.weight;
  if (weight == nullptr) return;
  const float share = 1.0F / static_cast<float>(count);
  const float mean = norm.centres ? share * team.sum(count, [=](int i) { return in[i]; }) : 0;
  const float variance = share * team.sum(count, [=](int i) { return (in[i] - mean) * (in[i] - mean); });
  const float scale = 1 / sqrtf(variance + norm.epsilon);
  const float shift =
      norm.centres ? share * team.sum(count, [=](int i) { return weight[i] * gradient[i]; }) : 0;
  const float along = share * scale * scale *
                      team.sum(count, [=](int i) { return weight[i] * gradient[i] * (in[i] - mean); });
  team.each(count,
            [=](int i) { gradient[i] = scale * (weight[i] * gradient[i] - shift - along * (in[i] - mean)); });
}

}  // namespace lorafleet::kernels
