// Reads a server's lists of models and adapters, and writes completion requests for it.
#include "cli/bench/target.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "config/values.h"
#include "http/download.h"

namespace lorafleet::cli::bench {
namespace {

using nlohmann::json;

constexpr size_t kMaxListBytes = size_t{64} << 20;

// The entries of a JSON list, which OpenAI wraps in "data" and llama-server's /lora-adapters does not.
json fetch_list(const Options& options, std::string_view path) {
  const std::string url = fmt::format("{}{}", options.url, path);
  std::string text;
  const auto append = [&](std::span<const std::byte> bytes) {
    text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (text.size() > kMaxListBytes) throw InputError(fmt::format("{} is longer than 64 MiB", url));
  };
  const int status = http::Downloader().get({url, options.api_key, options.timeout_s}, 0, append).status;
  if (status != 200) {
    const bool needs_key = status == 401 || status == 403;
    throw InputError(fmt::format("{} answered HTTP {}; check {}", url, status,
                                 needs_key ? "--api-key" : "--url, or give --model and --adapter"));
  }
  json reply = json::parse(text, nullptr, false);
  json list = std::move(reply.contains("data") ? reply["data"] : reply);
  const auto has_id = [](const json& entry) {
    return entry.contains("id") && (entry["id"].is_string() || entry["id"].is_number_integer());
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), has_id)) {
    throw InputError(fmt::format("{} did not answer with a list of entries that have ids", url));
  }
  return list;
}

std::string id_of(const json& entry) {
  return entry["id"].is_string() ? entry["id"].get<std::string>() : entry["id"].dump();
}

bool has_parent(const json& entry) { return entry.contains("parent") && entry["parent"].is_string(); }

std::string find_base(const Options& options) {
  for (const json& entry : fetch_list(options, "/v1/models")) {
    if (!has_parent(entry)) return id_of(entry);
  }
  throw InputError(fmt::format("{}/v1/models lists no base model; give --model", options.url));
}

std::vector<std::string> find_adapters(const Options& options) {
  const bool by_number = options.adapter_field == AdapterField::kLora;
  std::vector<std::string> names;
  for (const json& entry : fetch_list(options, by_number ? "/lora-adapters" : "/v1/models")) {
    if (by_number || has_parent(entry)) names.push_back(id_of(entry));
  }
  return names;
}

json parse_extra_body(const std::string& text) {
  json fields = json::parse(text, nullptr, false);
  if (!fields.is_object()) throw InputError(fmt::format("--extra-body: '{}' is not a JSON object", text));
  for (const char* field : {"prompt", "max_tokens", "stream", "n"}) {
    if (fields.contains(field)) {
      throw InputError(fmt::format("--extra-body cannot set '{}': the figures depend on it", field));
    }
  }
  return fields;
}

int lora_id(const std::string& name) {
  try {
    return config::parse_integer(name, 0, std::numeric_limits<int>::max());
  } catch (const InputError&) {
    throw InputError(fmt::format("with --adapter-field lora an adapter is a number, and '{}' is not", name));
  }
}

}  // namespace

Target::Target(const Options& options)
    : options_(options), extra_body_(std::make_unique<json>(parse_extra_body(options.extra_body))) {
  choose_adapters();
  base_ = options.model.empty() ? find_base(options) : options.model;
}

Target::~Target() = default;

void Target::choose_adapters() {
  adapters_ = options_.adapter_names;
  const size_t wanted = options_.adapter_count.value_or(adapters_.size());
  if (adapters_.empty() && wanted > 0) adapters_ = find_adapters(options_);
  if (adapters_.size() < wanted) {
    throw InputError(fmt::format("--adapters asks for {}, but {} {}", wanted,
                                 options_.adapter_names.empty() ? "the server lists" : "--adapter names",
                                 adapters_.size()));
  }
  adapters_.resize(wanted);
  if (options_.adapter_field == AdapterField::kLora) std::ranges::for_each(adapters_, lora_id);
}

std::string Target::body(const Request& request) const {
  json fields = {{"model", base_},     {"max_tokens", request.tokens_out},
                 {"ignore_eos", true}, {"temperature", 0},
                 {"stream", true},     {"stream_options", {{"include_usage", true}}}};
  if (options_.adapter_field == AdapterField::kLora) {
    // An empty list would mean the server's default scales, and not the base.
    const int id = request.adapter ? lora_id(adapters_[*request.adapter]) : 0;
    fields["lora"].push_back({{"id", id}, {"scale", request.adapter ? 1.0 : 0.0}});
  } else if (request.adapter) {
    fields["model"] = adapters_[*request.adapter];
  }
  fields.merge_patch(*extra_body_);
  // The prompt goes in as text: thousands of JSON values would hold up the streams that are being timed.
  std::string text = fields.dump(-1, ' ', false, json::error_handler_t::replace);
  text.pop_back();
  return fmt::format(R"({},"prompt":{}}})", text, draw_prompt(options_, request));
}

}  // namespace lorafleet::cli::bench
