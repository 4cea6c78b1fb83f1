// The table, the JSON line, and the lists of failures and warnings.
#include "cli/bench/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace lorafleet::cli::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxShownCauses = 10;
constexpr double kBusyClientShare = 0.8;
constexpr double kShortRunS = 0.5;  // A shorter run's CPU time is mostly its connections'.
constexpr double kNotableCachedShare = 0.1;

std::string describe_load(const Options& options, const Summary& summary) {
  const std::string pace =
      options.rate ? fmt::format("{} a second (at most {} open)", *options.rate, summary.peak_open)
                   : fmt::format("{} at once", summary.peak_open);
  return fmt::format("{}, {} tokens in, {} out", pace, format_range(options.tokens_in),
                     format_range(options.tokens_out));
}

std::string describe_adapters(const Options& options, const Target& target, const Summary& summary) {
  if (target.adapters().empty()) return "none";
  return fmt::format("{}, {}; {} used", target.adapters().size(), name_of(options.popularity),
                     summary.distinct_adapters);
}

std::string latency_row(std::string_view title, const std::optional<Spread>& spread) {
  if (!spread) return "";
  return fmt::format("{:<22}{:>10.2f}{:>10.2f}{:>10.2f}{:>10.2f}\n", title, spread->mean, spread->p50,
                     spread->p99, spread->max);
}

double rounded(double value) { return std::round(value * 1e4) / 1e4; }

Json spread_json(const std::optional<Spread>& spread) {
  if (!spread) return nullptr;
  return {{"mean", rounded(spread->mean)},
          {"p50", rounded(spread->p50)},
          {"p99", rounded(spread->p99)},
          {"max", rounded(spread->max)}};
}

Json settings_json(const Options& options, const Target& target) {
  return {{"url", options.url},
          {"model", target.base()},
          {"rate", options.rate ? Json(*options.rate) : Json()},
          {"concurrency", options.concurrency ? Json(*options.concurrency) : Json()},
          {"requests", *options.requests},
          {"adapters", target.adapters().size()},
          {"popularity", name_of(options.popularity)},
          {"zipf_exponent", options.popularity == Popularity::kZipf ? Json(options.zipf_exponent) : Json()},
          {"adapter_field", name_of(options.adapter_field)},
          {"tokens_in", {options.tokens_in.min, options.tokens_in.max}},
          {"tokens_out", {options.tokens_out.min, options.tokens_out.max}},
          {"prompt", name_of(options.prompt)},
          {"token_ids", {options.token_ids.min, options.token_ids.max}},
          {"extra_body", Json::parse(options.extra_body)},
          {"seed", options.seed}};
}

}  // namespace

std::string format_table(const Options& options, const Target& target, const Summary& summary) {
  std::string table;
  const auto add = [&](std::string_view title, const std::string& text) {
    table += fmt::format("{:<12}{}\n", title, text);
  };
  add("Server", fmt::format("{}, {}", options.url, target.base()));
  add("Load", describe_load(options, summary));
  add("Adapters", describe_adapters(options, target, summary));
  add("Requests", fmt::format("{} succeeded and {} failed in {:.2f} s", summary.succeeded, summary.failed,
                              summary.duration_s));
  if (summary.succeeded == 0) return table;
  add("Throughput", fmt::format("{:.1f} output tokens/s, {:.1f} prompt tokens/s, {:.2f} requests/s",
                                summary.per_second(summary.tokens_out), summary.per_second(summary.tokens_in),
                                summary.per_second(summary.succeeded)));
  table += fmt::format("\n{:<22}{:>10}{:>10}{:>10}{:>10}\n", "Milliseconds", "mean", "p50", "p99", "max");
  return table + latency_row("Time to first token", summary.first_token) +
         latency_row("Time between tokens", summary.between_tokens) +
         latency_row("Time per output token", summary.per_token) +
         latency_row("Whole request", summary.whole_request);
}

std::string format_json(const Options& options, const Target& target, const Summary& summary) {
  Json failures = Json::array();
  for (const auto& [cause, count] : summary.failures)
    failures.push_back({{"cause", cause}, {"count", count}});
  const Json figures = {{"settings", settings_json(options, target)},
                        {"succeeded", summary.succeeded},
                        {"failed", summary.failed},
                        {"failures", failures},
                        {"duration_s", summary.duration_s},
                        {"distinct_adapters", summary.distinct_adapters},
                        {"peak_concurrency", summary.peak_open},
                        {"prompt_tokens", summary.tokens_in},
                        {"cached_tokens", summary.cached_tokens},
                        {"output_tokens", summary.tokens_out},
                        {"requests_per_s", rounded(summary.per_second(summary.succeeded))},
                        {"prompt_tokens_per_s", rounded(summary.per_second(summary.tokens_in))},
                        {"output_tokens_per_s", rounded(summary.per_second(summary.tokens_out))},
                        {"time_to_first_token_ms", spread_json(summary.first_token)},
                        {"time_between_tokens_ms", spread_json(summary.between_tokens)},
                        {"time_per_output_token_ms", spread_json(summary.per_token)},
                        {"whole_request_ms", spread_json(summary.whole_request)},
                        {"client_cpu_share", rounded(summary.client_cpu_share)}};
  return figures.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string format_failures(const Summary& summary) {
  const size_t shown = std::min(summary.failures.size(), kMaxShownCauses);
  std::string text;
  for (size_t i = 0; i < shown; ++i) {
    text += fmt::format("{:>7} x {}\n", summary.failures[i].count, summary.failures[i].cause);
  }
  if (shown < summary.failures.size()) {
    text += fmt::format("          and {} more causes\n", summary.failures.size() - shown);
  }
  return text;
}

std::string format_warnings(const Summary& summary) {
  std::string text;
  if (summary.client_cpu_share > kBusyClientShare && summary.duration_s > kShortRunS) {
    text += fmt::format("warning: this client was busy {:.0f}% of the time, and may have been the limit\n",
                        100 * summary.client_cpu_share);
  }
  if (static_cast<double>(summary.cached_tokens) >
      kNotableCachedShare * static_cast<double>(summary.tokens_in)) {
    text += fmt::format(
        "warning: the server had cached {} of {} prompt tokens; another --seed makes new prompts\n",
        summary.cached_tokens, summary.tokens_in);
  }
  return text;
}

}  // namespace lorafleet::cli::bench
