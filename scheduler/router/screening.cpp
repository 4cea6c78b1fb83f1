// Checks a request's adapters, tokens and length.
#include "scheduler/router/screening.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace lorafleet::scheduler {
namespace {

bool images_lie_in_prompt(const messages::Submit& submit) {
  int64_t end = 0;
  for (const messages::Image& image : submit.images) {
    if (image.spans.empty() || image.file.empty()) return false;
    for (const model::ImageSpan& span : image.spans) {
      if (span.position < end || span.rows < 1 || span.cols < 1) return false;
      end = span.position + int64_t{span.rows} * span.cols;
    }
  }
  return end <= submit.prompt_length;
}

// Gateways check all this for their clients. It is checked again because it indexes a device's memory.
bool well_formed(const messages::Submit& submit, int vocab) {
  const auto known = [vocab](model::Token token) { return token >= 0 && token < vocab; };
  const model::Sampling& sampling = submit.sampling;
  return submit.prompt_length > 0 && submit.prompt_length <= std::ssize(submit.tokens) &&
         images_lie_in_prompt(submit) && submit.adapters_from >= 0 &&
         submit.adapters_from < submit.prompt_length &&
         (submit.pooling == model::Pooling::kNone || (submit.max_tokens == 0 && submit.score_from == 0)) &&
         submit.max_tokens >= 0 && submit.score_from >= 0 && std::isnormal(submit.share) &&
         submit.share > 0 && sampling.top_logprobs <= model::kMaxTopLogprobs &&
         std::ssize(sampling.logit_bias) <= model::kMaxLogitBiases &&
         std::ssize(sampling.stop_tokens) <= model::kMaxStopTokens &&
         std::ssize(sampling.allowed_tokens) <= model::kMaxAllowedTokens &&
         std::ssize(sampling.barred_sequences) <= model::kMaxBarredTokens &&
         std::ranges::all_of(sampling.allowed_tokens, known) &&
         std::ranges::all_of(sampling.barred_sequences,
                             [&](model::Token token) { return token == model::kNoToken || known(token); }) &&
         std::ranges::all_of(submit.tokens, known) && std::ranges::all_of(sampling.stop_tokens, known) &&
         std::ranges::all_of(sampling.logit_bias, known, &model::TokenValue::token);
}

}  // namespace

std::optional<messages::Failure> screen(const messages::Submit& submit, const AdapterRefs& catalog,
                                        int base_vocab, int max_model_len) {
  const auto failure = [&](int status, std::string message) {
    return messages::Failure{submit.id, status, std::move(message)};
  };
  int vocab = base_vocab;
  for (const messages::AdapterChoice& choice : submit.adapters) {
    const std::optional<AdapterSize> size = catalog.size_of(choice.digest);
    if (!size)
      return failure(404, fmt::format("the adapter with digest {} has been unloaded", choice.digest));
    if (size->runs_alone && (submit.adapters.size() > 1 || choice.strength != 1)) {
      return failure(
          400, fmt::format("the adapter with digest {} runs only alone and at strength 1", choice.digest));
    }
    vocab = size->vocab_or(base_vocab);
  }
  if (!well_formed(submit, vocab)) return failure(400, "the request's tokens or sampling are out of range");
  if (const int64_t tokens = int64_t{submit.prompt_length} + (submit.open_ended ? 1 : submit.max_tokens);
      tokens > max_model_len) {
    return failure(400, fmt::format("the request's {} tokens exceed the scheduler's --max-model-len of {}",
                                    tokens, max_model_len));
  }
  return std::nullopt;
}

}  // namespace lorafleet::scheduler
