// What `serve` prints once it is ready.
#include "cli/serve/greeting.h"

#include <fmt/format.h>

#include <algorithm>

namespace lorafleet::cli {
namespace {

constexpr size_t kListedAdapters = 8;

// For a JSON string inside a shell's single quotes: \u0027 is a quote to the one and not to the other.
std::string escape(std::string_view name) {
  std::string escaped;
  for (const char letter : name) {
    const bool special =
        letter == '\'' || letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < ' ';
    escaped += special ? fmt::format("\\u{:04x}", static_cast<int>(letter)) : std::string(1, letter);
  }
  return escaped;
}

std::string list_models(const std::string& base, const std::vector<config::NamedAdapter>& adapters) {
  std::string list = base;
  for (size_t i = 0; i < std::min(adapters.size(), kListedAdapters); ++i) list += ", " + adapters[i].name;
  if (adapters.size() > kListedAdapters)
    list += fmt::format(" and {} more", adapters.size() - kListedAdapters);
  return list;
}

std::string_view example(Prompt prompt) {
  if (prompt == Prompt::kChat) return R"("messages": [{"role": "user", "content": "Why is the sky blue?"}])";
  return prompt == Prompt::kText ? R"("prompt": "The sky is blue because")" : R"("prompt": [1, 2, 3])";
}

}  // namespace

std::string greeting(const config::Settings& settings, const std::string& url, Prompt prompt) {
  const std::vector<config::NamedAdapter>& adapters = settings.scheduler.adapters;
  const std::string base = settings.gateway.served_model_name.value_or(settings.role.model);
  const bool chat = prompt == Prompt::kChat;
  const std::string body =
      fmt::format(R"({{"model": "{}", {}, "max_tokens": 64}})",
                  escape(adapters.empty() ? base : adapters.front().name), example(prompt));
  // The key itself stays out of the logs.
  const char* key = settings.gateway.api_key || settings.gateway.api_keys
                        ? R"( -H "Authorization: Bearer $LORAFLEET_API_KEY")"
                        : "";
  return fmt::format(
      "\nReady at {0}/v1 with the models {1}. Try:\n\n"
      "curl {0}/v1/{2} -H 'Content-Type: application/json'{3} -d '{4}'\n\n",
      url, list_models(base, adapters), chat ? "chat/completions" : "completions", key, body);
}

}  // namespace lorafleet::cli
