// What `serve` prints once it is ready.
#include "cli/serve/greeting.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/strings/printable.h"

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

std::string list_models(const std::string& base, const scheduler::StoredAdapters& stored) {
  std::string list = base;
  const size_t listed = std::min(stored.shared.size(), kListedAdapters);
  for (size_t i = 0; i < listed; ++i) list += ", " + stored.shared[i];
  if (stored.shared.size() > listed) list += fmt::format(" and {} more", stored.shared.size() - listed);
  if (stored.others > 0) list += fmt::format(" (and {} private or unserved)", stored.others);
  return printable(list);
}

std::string_view example(Prompt prompt) {
  if (prompt == Prompt::kChat) return R"("messages": [{"role": "user", "content": "Why is the sky blue?"}])";
  return prompt == Prompt::kText ? R"("prompt": "The sky is blue because")" : R"("prompt": [1, 2, 3])";
}

}  // namespace

std::string greeting(const config::Settings& settings, const scheduler::StoredAdapters& stored,
                     const std::string& url, Prompt prompt) {
  const std::vector<config::NamedAdapter>& flags = settings.scheduler.adapters;
  const auto first = std::ranges::find_first_of(flags, stored.shared, {}, &config::NamedAdapter::name);
  const std::string base = settings.gateway.served_model_name.value_or(settings.role.model);
  const bool chat = prompt == Prompt::kChat;
  const std::string body = fmt::format(R"({{"model": "{}", {}, "max_tokens": 64}})",
                                       escape(first == flags.end() ? base : first->name), example(prompt));
  // The key itself stays out of the logs.
  const char* key = settings.gateway.api_key || settings.gateway.api_keys
                        ? R"( -H "Authorization: Bearer $LORAFLEET_API_KEY")"
                        : "";
  return fmt::format(
      "\nReady at {0}/v1 with the models {1}. Try:\n\n"
      "curl {0}/v1/{2} -H 'Content-Type: application/json'{3} -d '{4}'\n\n"
      "The console is at {0}/\n\n",
      url, list_models(base, stored), chat ? "chat/completions" : "completions", key, body);
}

}  // namespace lorafleet::cli
