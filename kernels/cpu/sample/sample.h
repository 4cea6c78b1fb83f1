// Draws or scores the next token of each logit row.
#pragma once

#include <array>
#include <vector>

#include "kernels/cpu/context.h"
#include "kernels/cpu/sample/logits.h"

namespace lorafleet::kernels::cpu {

class Sampler {
 public:
  explicit Sampler(Context& context);

  void run(const CpuRows& logits);
  // What `run` found since the last call of this, one token a logit row.
  std::vector<model::ScoredToken> take_results();

  size_t scratch_bytes() const { return adjusted_.bytes() + weights_.bytes(); }
  void poison() const;

 private:
  struct Result {
    model::Token token = 0;
    float logprob = 0;
    int top_count = 0;
    int rank = 0;
    std::array<model::TokenValue, model::kMaxTopLogprobs> top;
  };

  Result sample_row(const LogitRow& row, Logits logits, TokenMask mask, int thread) const;

  Context& context_;
  MappedArray<float> adjusted_;  // [threads, max_vocab]
  MappedArray<float> weights_;   // [threads, max_vocab]
  std::vector<Result> results_;  // Reserved for the largest step.
};

}  // namespace lorafleet::kernels::cpu
