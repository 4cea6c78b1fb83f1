// The shapes are OpenAI's for embeddings, and vLLM's for the rest.
#include "gateway/reply/pooled.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "base/strings/base64.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

using PooledVector = std::vector<float>;

double dot_product(const PooledVector& a, const PooledVector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::multiplies<double>());
}

void divide_by(PooledVector& values, double divisor) {
  constexpr double kLeastDivisor = 1e-12;
  for (float& value : values) value = static_cast<float>(value / std::max(divisor, kLeastDivisor));
}

void finish_embedding(const PoolingOptions& options, double tokens, PooledVector& values) {
  values.resize(options.dimensions);
  if (options.task.normalized || options.queries > 0)
    return divide_by(values, std::sqrt(dot_product(values, values)));
  if (options.task.pooling == model::Pooling::kMean) divide_by(values, tokens);
  if (options.task.pooling == model::Pooling::kWeightedMean) divide_by(values, tokens * (tokens + 1) / 2);
}

void activate_scores(model::ScoreActivation activation, PooledVector& scores) {
  if (activation == model::ScoreActivation::kNone) return;
  const bool is_softmax = activation == model::ScoreActivation::kSoftmax;
  const float highest = std::ranges::max(scores);
  for (float& score : scores) score = is_softmax ? std::exp(score - highest) : 1 / (1 + std::exp(-score));
  if (is_softmax) divide_by(scores, std::accumulate(scores.begin(), scores.end(), 0.0));
}

std::string embedding_items(const PoolingOptions& options, const std::vector<PooledVector>& vectors) {
  std::string items;
  for (size_t index = 0; index < vectors.size(); ++index) {
    append_item(items,
                fmt::format(R"({{"index":{},"object":"embedding","embedding":{}}})", index,
                            options.base64 ? '"' + to_base64(std::as_bytes(std::span(vectors[index]))) + '"'
                                           : fmt::format("[{}]", fmt::join(vectors[index], ","))));
  }
  return items;
}

std::string class_items(const PoolingOptions& options, std::vector<PooledVector>& vectors) {
  std::string items;
  for (size_t index = 0; index < vectors.size(); ++index) {
    PooledVector& scores = vectors[index];
    const std::string& label = options.task.labels.at(std::ranges::max_element(scores) - scores.begin());
    activate_scores(options.task.activation, scores);
    append_item(items, fmt::format(R"({{"index":{},"label":{},"probs":[{}],"num_classes":{}}})", index,
                                   json_string(label), fmt::join(scores, ","), scores.size()));
  }
  return items;
}

// A cross-encoder's score for each pair, or the cosine of two embeddings.
PooledVector pair_scores(const PoolingOptions& options, std::vector<PooledVector>& vectors) {
  PooledVector scores;
  for (size_t index = options.queries; index < vectors.size(); ++index) {
    if (options.queries == 0) activate_scores(options.task.activation, vectors[index]);
    scores.push_back(options.queries == 0
                         ? vectors[index].front()
                         : static_cast<float>(dot_product(vectors[index % options.queries], vectors[index])));
  }
  return scores;
}

std::string score_items(const PooledVector& scores) {
  std::string items;
  for (size_t index = 0; index < scores.size(); ++index)
    append_item(items, fmt::format(R"({{"index":{},"object":"score","score":{}}})", index, scores[index]));
  return items;
}

std::string ranked_items(const PoolingOptions& options, const PooledVector& scores) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index]; });
  if (options.top_n > 0) order.resize(std::min<size_t>(order.size(), options.top_n));
  std::string items;
  for (const size_t index : order) {
    append_item(items, fmt::format(R"({{"index":{},"document":{{"text":{}}},"relevance_score":{}}})", index,
                                   json_string(options.documents[index]), scores[index]));
  }
  return items;
}

}  // namespace

std::string pooled_members(const GenerationRequest& request, std::vector<PooledVector> sums) {
  const PoolingOptions& options = request.pooling.value();
  for (size_t index = 0; index < sums.size() && options.task.kind == model::TaskKind::kEmbed; ++index)
    finish_embedding(options, static_cast<double>(request.prompts[index].tokens.size()), sums[index]);
  if (options.route == PoolingRoute::kRerank)
    return fmt::format(R"("results":[{}])", ranked_items(options, pair_scores(options, sums)));
  return fmt::format(R"("data":[{}])",
                     options.route == PoolingRoute::kEmbeddings ? embedding_items(options, sums)
                     : options.route == PoolingRoute::kClassify ? class_items(options, sums)
                                                                : score_items(pair_scores(options, sums)));
}

}  // namespace lorafleet::gateway
