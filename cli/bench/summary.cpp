// Totals and percentiles of a run.
#include "cli/bench/summary.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace lorafleet::cli::bench {
namespace {

double percentile(const std::vector<double>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], place - std::floor(place));
}

std::optional<Spread> spread_of(std::vector<double> samples_s) {
  if (samples_s.empty()) return std::nullopt;
  std::ranges::sort(samples_s);
  const double mean_s =
      std::reduce(samples_s.begin(), samples_s.end()) / static_cast<double>(samples_s.size());
  return Spread{1e3 * mean_s, 1e3 * percentile(samples_s, 0.5), 1e3 * percentile(samples_s, 0.99),
                1e3 * samples_s.back()};
}

void add_latencies(Summary& summary, const Run& run) {
  std::vector<double> first_token, between_tokens, per_token, whole_request;
  for (const Outcome& outcome : run.outcomes) {
    if (!outcome.failure.empty()) continue;
    const std::vector<double>& times = outcome.token_times_s;
    first_token.push_back(times.front() - outcome.sent_s);
    whole_request.push_back(outcome.ended_s - outcome.sent_s);
    for (size_t i = 1; i < times.size(); ++i) between_tokens.push_back(times[i] - times[i - 1]);
    if (times.size() > 1 && outcome.tokens_out > 1) {
      per_token.push_back((times.back() - times.front()) / static_cast<double>(outcome.tokens_out - 1));
    }
  }
  summary.first_token = spread_of(std::move(first_token));
  summary.between_tokens = spread_of(std::move(between_tokens));
  summary.per_token = spread_of(std::move(per_token));
  summary.whole_request = spread_of(std::move(whole_request));
}

void add_failures(Summary& summary, const Run& run) {
  std::map<std::string, int> counts;
  for (const Outcome& outcome : run.outcomes) {
    if (!outcome.failure.empty()) ++counts[outcome.failure];
  }
  for (const auto& [cause, count] : counts) {
    summary.failures.push_back({cause, count});
    summary.failed += count;
  }
  std::ranges::stable_sort(summary.failures, std::greater{}, &Failure::count);
}

void add_totals(Summary& summary, const Run& run) {
  std::set<int> adapters;
  for (const Outcome& outcome : run.outcomes) {
    if (!outcome.failure.empty()) continue;
    ++summary.succeeded;
    summary.tokens_in += outcome.tokens_in;
    summary.cached_tokens += outcome.cached_tokens;
    summary.tokens_out += outcome.tokens_out;
    if (outcome.adapter) adapters.insert(*outcome.adapter);
  }
  summary.distinct_adapters = adapters.size();
}

}  // namespace

Summary summarize(const Run& run) {
  Summary summary;
  summary.duration_s = run.duration_s;
  summary.peak_open = run.peak_open;
  summary.client_cpu_share = run.duration_s > 0 ? run.client_cpu_s / run.duration_s : 0;
  add_totals(summary, run);
  add_latencies(summary, run);
  add_failures(summary, run);
  return summary;
}

}  // namespace lorafleet::cli::bench
