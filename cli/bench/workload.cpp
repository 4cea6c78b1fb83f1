// Draws a run's requests, each kind of choice from a generator of its own.
#include "cli/bench/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace lorafleet::cli::bench {
namespace {

constexpr int kMaxWarmupTokens = 8;
constexpr int kWarmupConcurrencyAtRate = 16;

// So common that most tokenizers make one token of each.
constexpr std::array<std::string_view, 32> kWords = {
    "the", "of",  "and", "to",  "in",   "is",  "it",   "that", "for",  "on",   "with",
    "as",  "was", "at",  "by",  "from", "or",  "an",   "be",   "this", "have", "not",
    "are", "but", "we",  "all", "one",  "can", "time", "new",  "more", "out"};

enum class Purpose { kMeasured, kWarmup, kAdapters, kArrivals };

std::mt19937_64 make_generator(const Options& options, Purpose purpose) {
  std::seed_seq seeds{options.seed, static_cast<int>(purpose)};
  return std::mt19937_64(seeds);
}

int draw(Range range, std::mt19937_64& generator) {
  return std::uniform_int_distribution(range.min, range.max)(generator);
}

std::vector<Request> draw_requests(const Options& options, int count, Purpose purpose) {
  std::mt19937_64 generator = make_generator(options, purpose);
  std::vector<Request> requests(count);
  for (Request& request : requests) {
    request.tokens_in = draw(options.tokens_in, generator);
    request.tokens_out = draw(options.tokens_out, generator);
    request.prompt_seed = generator();
  }
  return requests;
}

void assign_adapters(std::vector<Request>& requests, const Options& options, Popularity popularity,
                     int adapters) {
  if (adapters == 0) return;
  std::vector<double> weights(adapters, 1.0);
  if (popularity == Popularity::kZipf) {
    for (int i = 0; i < adapters; ++i) weights[i] = std::pow(i + 1, -options.zipf_exponent);
  }
  std::discrete_distribution<int> pick(weights.begin(), weights.end());
  std::mt19937_64 generator = make_generator(options, Purpose::kAdapters);
  int turn = 0;
  for (Request& request : requests) {
    request.adapter = popularity == Popularity::kOneEach ? turn++ % adapters : pick(generator);
  }
}

void assign_arrivals(std::vector<Request>& requests, const Options& options) {
  std::exponential_distribution<double> gap_s(*options.rate);
  std::mt19937_64 generator = make_generator(options, Purpose::kArrivals);
  for (size_t i = 1; i < requests.size(); ++i) {
    requests[i].arrival_s = requests[i - 1].arrival_s + gap_s(generator);
  }
}

}  // namespace

Workload draw_workload(const Options& options, int adapters) {
  std::vector<Request> requests = draw_requests(options, *options.requests, Purpose::kMeasured);
  assign_adapters(requests, options, options.popularity, adapters);
  if (options.rate) assign_arrivals(requests, options);
  const size_t max_open = options.concurrency.value_or(std::numeric_limits<int>::max());
  return {std::move(requests), max_open};
}

Workload draw_warmup(const Options& options, int adapters) {
  const int count = options.warmup.value_or(std::max(adapters, 1));
  std::vector<Request> requests = draw_requests(options, count, Purpose::kWarmup);
  assign_adapters(requests, options, Popularity::kOneEach, adapters);
  for (Request& request : requests) request.tokens_out = std::min(request.tokens_out, kMaxWarmupTokens);
  const size_t max_open = options.concurrency.value_or(kWarmupConcurrencyAtRate);
  return {std::move(requests), max_open};
}

std::string draw_prompt(const Options& options, const Request& request) {
  std::mt19937_64 generator(request.prompt_seed);
  const bool is_text = options.prompt == PromptKind::kText;
  std::string prompt = is_text ? "\"" : "[";
  for (int i = 0; i < request.tokens_in; ++i) {
    if (is_text) {
      prompt.append(kWords.at(generator() % kWords.size())).push_back(' ');
    } else {
      prompt.append(fmt::format_int(draw(options.token_ids, generator)).c_str()).push_back(',');
    }
  }
  prompt.back() = is_text ? '"' : ']';
  return prompt;
}

}  // namespace lorafleet::cli::bench
