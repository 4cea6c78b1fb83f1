// Reads the shapes that trainers take: chats, prompts with completions, and plain text.
#include "cli/client/adapters/examples.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/strings/utf8.h"
#include "cli/client/lines.h"
#include "config/values.h"

namespace lorafleet::cli::client {
namespace {

using Fields = nlohmann::ordered_json;

std::string shown_text(const Fields& message) {
  const Fields content = message.value("content", Fields());
  if (content.is_string()) return content;
  return content.is_null() ? message.value("tool_calls", Fields()).dump() : content.dump();
}

Example chat_example(const Fields& line, Fields messages) {
  if (!messages.is_array() || messages.empty() || !std::ranges::all_of(messages, &Fields::is_object))
    throw InputError("its messages must be a list of objects");
  Fields fields = Fields::object();
  for (const char* key : {"tools", "documents", "chat_template_kwargs"}) {
    if (line.contains(key)) fields[key] = line[key];
  }
  Example example{.is_chat = true};
  if (messages.size() > 1 && messages.back().value("role", Fields()) == "assistant") {
    Fields whole = fields;
    whole.update({{"messages", messages}, {"add_generation_prompt", false}});
    example.whole = whole.dump();
    example.answer = shown_text(messages.back());
    messages.erase(messages.size() - 1);
  }
  example.question = shown_text(messages.back());
  fields["messages"] = std::move(messages);
  example.context = fields.dump();
  return example;
}

Example example_in(std::string_view text) {
  Json::parse(std::as_bytes(std::span(text)));  // For its bounds and its messages.
  const Fields line = Fields::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!line.is_object()) throw InputError("it is not valid JSON");
  if (line.contains("messages")) return chat_example(line, line["messages"]);
  Fields prompt = line.value("prompt", Fields());
  const Fields completion = line.value("completion", Fields());
  if (prompt.is_array() && completion.is_array()) {
    prompt.insert(prompt.end(), completion.begin(), completion.end());
    return chat_example(line, prompt);
  }
  if (prompt.is_string() && completion.is_string()) {
    return {.context = Fields{{"prompt", prompt}}.dump(),
            .whole = Fields{{"prompt", prompt.get<std::string>() + completion.get<std::string>()}}.dump(),
            .question = prompt,
            .answer = completion};
  }
  if (line.value("text", Fields()).is_string()) return {.whole = Fields{{"prompt", line["text"]}}.dump()};
  throw InputError(R"(it needs "messages", or a "prompt" and a "completion", or a "text")");
}

}  // namespace

Example example_of_question(const std::string& question) {
  require_utf8(question, "--prompt");
  return chat_example(Fields::object(), Fields::array({{{"role", "user"}, {"content", question}}}));
}

std::vector<Example> read_examples(const std::filesystem::path& file) {
  std::vector<Example> examples;
  for_each_line(file, [&](int64_t number, std::string_view bytes) {
    within(fmt::format("{}, line {}", file.string(), number), [&] {
      const std::string_view text = config::trim(as_text(bytes, "it"));
      if (!text.empty()) examples.emplace_back(example_in(text)).line = number;
    });
  });
  if (examples.empty()) throw InputError(fmt::format("{} has no example", file.string()));
  return examples;
}

}  // namespace lorafleet::cli::client
