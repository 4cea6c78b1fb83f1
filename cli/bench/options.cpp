// The settings of `lorafleet bench`, and its --help.
#include "cli/bench/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <span>

#include "base/error.h"
#include "config/load.h"
#include "config/values.h"

namespace lorafleet::cli::bench {
namespace {

using config::Binding;
using config::ValueKind;

constexpr int kMaxCount = 10'000'000;
constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kDefaultConcurrency = 16;
constexpr int kDefaultWaves = 4;
constexpr int kDefaultRequestsAtRate = 100;

// In the order of their enums.
constexpr std::array<std::string_view, 3> kPopularities = {"uniform", "zipf", "one-each"};
constexpr std::array<std::string_view, 2> kPromptKinds = {"tokens", "text"};
constexpr std::array<std::string_view, 2> kAdapterFields = {"model", "lora"};

constexpr std::string_view kIntroduction =
    R"(Measures the throughput and latency of an OpenAI-style server through /v1/completions.

Usage: lorafleet bench [--url URL] [--concurrency N | --rate F] [--adapters N] [FLAG]...

Defaults are in parentheses. A flag such as --api-key is also the variable LORAFLEET_API_KEY.

)";

double parse_positive(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc{} && end == text.end() && number >= 1e-3 && number <= 1e6) return number;
  throw InputError(fmt::format("'{}' is not a number from 0.001 to 1000000", text));
}

Range parse_range(std::string_view text, int least) {
  const size_t dots = text.find("..");
  const int min = config::parse_integer(text.substr(0, dots), least, kMaxCount);
  if (dots == std::string_view::npos) return {min, min};
  return {min, config::parse_integer(text.substr(dots + 2), min, kMaxCount)};
}

template <class Field, class Parse>
Binding parsed(Field& field, ValueKind kind, std::string placeholder, std::string fallback,
               const Parse& parse) {
  return {kind, std::move(placeholder), std::move(fallback),
          [&field, parse](const std::string& value) { field = parse(value); }};
}

template <class Field>
Binding count(Field& field, int min, int max, std::string fallback) {
  return parsed(field, ValueKind::kNumber, "N", std::move(fallback),
                [=](std::string_view text) { return config::parse_integer(text, min, max); });
}

Binding range(Range& field, int least) {
  return parsed(field, ValueKind::kNumber, "N|MIN..MAX", format_range(field),
                [=](std::string_view text) { return parse_range(text, least); });
}

Binding words(std::string& field, std::string placeholder, std::string fallback = "") {
  return parsed(field, ValueKind::kText, std::move(placeholder), std::move(fallback), config::trim);
}

template <class Enum>
Binding one_of(Enum& field, std::span<const std::string_view> names) {
  const std::string shown = fmt::format("{}", fmt::join(names, "|"));
  return parsed(field, ValueKind::kText, shown, std::string(name_of(field)), [=](std::string_view text) {
    const auto index = static_cast<size_t>(std::ranges::find(names, text) - names.begin());
    if (index == names.size()) throw InputError(fmt::format("'{}' is not one of {}", text, shown));
    return static_cast<Enum>(index);
  });
}

config::Table make_table(Options& options) {
  const Binding named{ValueKind::kList, "NAME", "",
                      [&options](const std::string& name) { options.adapter_names.push_back(name); }};
  config::Table table = {
      {"url", parsed(options.url, ValueKind::kText, "URL", options.url, config::parse_url), "The server"},
      {"api-key", words(options.api_key, "KEY"), "Sent as a bearer token"},
      {"model", words(options.model, "NAME", "from /v1/models"), "The base's name"},
      {"concurrency", count(options.concurrency, 1, 65536, std::to_string(kDefaultConcurrency)),
       "Requests kept open at once"},
      {"rate", parsed(options.rate, ValueKind::kNumber, "F", "", parse_positive),
       "Or Poisson arrivals a second, whatever is open"},
      {"requests",
       count(options.requests, 1, kMaxCount,
             fmt::format("{} x concurrency, or {}", kDefaultWaves, kDefaultRequestsAtRate)),
       "Requests to measure"},
      {"warmup", count(options.warmup, 0, kMaxCount, "one an adapter"), "Short requests to send first"},
      {"adapters", count(options.adapter_count, 0, kMaxCount, "all that are named"),
       "How many adapters to use; 0 is the base"},
      {"adapter", named, "One to use instead of the server's first; repeatable"},
      {"popularity", one_of(options.popularity, kPopularities), "How requests pick adapters"},
      {"zipf-exponent", parsed(options.zipf_exponent, ValueKind::kNumber, "F", "1", parse_positive),
       "The Kth adapter has the weight 1 / K^F"},
      {"adapter-field", one_of(options.adapter_field, kAdapterFields),
       "Where a request names it; lora is llama-server's"},
      {"tokens-in", range(options.tokens_in, 1), "A prompt's length"},
      {"tokens-out", range(options.tokens_out, 1), "A reply's length"},
      {"prompt", one_of(options.prompt, kPromptKinds), "Random token ids, or random short words"},
      {"token-ids", range(options.token_ids, 0), "The ids that prompts are drawn from"},
      {"extra-body", words(options.extra_body, "JSON"), "Fields to merge into each body; null removes one"},
      {"seed", count(options.seed, 0, kMaxInt, "0"), "Of prompts, lengths, adapters and arrivals"},
      {"timeout-s", count(options.timeout_s, 1, 86400, std::to_string(options.timeout_s)),
       "A request fails after this much silence"},
      {"json", words(options.json, "FILE"), "Write the figures there; - prints them instead of the table"},
      {"config", {ValueKind::kText, "FILE", "", [](const std::string&) {}}, "A TOML file of these settings"},
  };
  for (config::Setting& setting : table) setting.group = {"Bench", {config::Command::kBench}};
  return table;
}

}  // namespace

Options read_options(const std::vector<std::string>& arguments, const config::Environment& environment) {
  Options options;
  config::apply_settings(make_table(options), config::Command::kBench, arguments, environment);
  if (options.rate && options.concurrency) {
    throw InputError("--rate and --concurrency both set the load; give one");
  }
  if (!options.rate && !options.concurrency) options.concurrency = kDefaultConcurrency;
  if (!options.requests) {
    options.requests = options.rate ? kDefaultRequestsAtRate : kDefaultWaves * *options.concurrency;
  }
  return options;
}

std::string help_text() {
  Options defaults;
  std::string text(kIntroduction);
  for (const config::Setting& setting : make_table(defaults)) {
    const std::string& fallback = setting.binding.default_text;
    text += fmt::format("  {:<36}{}{}\n", fmt::format("--{} {}", setting.name, setting.binding.placeholder),
                        setting.help, fallback.empty() ? "" : " (" + fallback + ")");
  }
  return text;
}

std::string_view name_of(Popularity popularity) { return kPopularities.at(static_cast<size_t>(popularity)); }
std::string_view name_of(PromptKind kind) { return kPromptKinds.at(static_cast<size_t>(kind)); }
std::string_view name_of(AdapterField field) { return kAdapterFields.at(static_cast<size_t>(field)); }

std::string format_range(Range range) {
  return range.min == range.max ? std::to_string(range.min) : fmt::format("{}..{}", range.min, range.max);
}

}  // namespace lorafleet::cli::bench
