// A trial with a mark in place of each text shows in which shape the template takes the messages whole.
#include "gateway/request/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>

#include "gateway/api/error.h"
#include "gateway/api/json_text.h"
#include "gateway/request/images.h"
#include "gateway/request/messages.h"
#include "gateway/request/tools.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxDocuments = 1 << 14;
constexpr std::string_view kMark = "7391046285";  // Digits, which no filter of case or escapes changes.
constexpr int kMarkDigits = 8;

struct Effort {
  std::string_view name;
  std::optional<int> budget;  // For a template that does not read reasoning_effort itself.
};

constexpr std::array<Effort, 7> kEfforts = {
    {{"none", 0}, {"minimal", 256}, {"low", 1024}, {"medium", 4096}, {"high"}, {"xhigh"}, {"max"}}};

const Effort* read_effort(const Field& field) {
  if (!field.present()) return nullptr;
  const auto* effort = std::ranges::find(kEfforts, *field.text(), &Effort::name);
  if (effort == kEfforts.end()) field.expected("none, minimal, low, medium, high, xhigh or max");
  return effort;
}

Json read_variables(const Field& body, const Effort* effort, const std::string& defaults) {
  const Field kwargs = body["chat_template_kwargs"];
  Json variables = kwargs.keys().empty() ? Json::object() : kwargs.json();
  if (body["documents"].size(kMaxDocuments) > 0) variables["documents"] = body["documents"].json();
  if (effort != nullptr) variables.emplace("reasoning_effort", effort->name);
  if (effort != nullptr && !variables.contains("enable_thinking") && !variables.contains("thinking"))
    variables["enable_thinking"] = variables["thinking"] = effort->budget != 0;
  if (defaults.empty()) return variables;
  Json with_defaults = Json::parse(defaults);
  with_defaults.update(variables);
  return with_defaults;
}

// Messages with a numbered mark in place of each text, and of the name of each call.
class Trial {
 public:
  explicit Trial(Json messages) : messages_(std::move(messages)) {
    for (size_t index = 0; index < messages_.size(); ++index) {
      Json& message = messages_[index];
      if (message.contains("tool_calls")) {
        for (Json& call : message["tool_calls"]) mark(call["function"]["name"], static_cast<int>(index));
      }
      if (!message.contains("content")) continue;
      // Many templates leave out the text beside a call, and their models were trained so.
      const int owner = message.contains("tool_calls") ? -1 : static_cast<int>(index);
      mark(message["content"], owner);
      for (Json& part : message["content"]) {
        if (part.contains("text")) mark(part["text"], owner);
      }
    }
  }

  const Json& messages() const { return messages_; }

  // The first message that the prompt lacks, or that it shows as a list of parts in Python's or JSON's
  // spelling.
  std::optional<int> first_lost(std::string_view prompt) const {
    std::vector<bool> found(owners_.size());
    for (size_t at = prompt.find(kMark); at != prompt.npos; at = prompt.find(kMark, at + 1)) {
      const std::string_view digits = prompt.substr(at + kMark.size(), kMarkDigits);
      size_t number = SIZE_MAX;
      std::from_chars(digits.data(), digits.data() + digits.size(), number);
      if (number >= found.size()) continue;
      const std::string_view before = prompt.substr(0, at);
      if (before.ends_with("'text': '") || before.ends_with(R"("text": ")"))
        return std::max(owners_[number], 0);
      found[number] = true;
    }
    for (size_t number = 0; number < found.size(); ++number) {
      if (!found[number] && owners_[number] >= 0) return owners_[number];
    }
    return std::nullopt;
  }

 private:
  void mark(Json& text, int owner) {
    if (!text.is_string() || text.get_ref<const std::string&>().empty()) return;
    text = fmt::format("{}{:0{}}", kMark, owners_.size(), kMarkDigits);
    owners_.push_back(owner);
  }

  Json messages_;
  std::vector<int> owners_;  // By mark, the message that needs it; -1 for none.
};

// If the template fails on every shape, the real messages are left to give the error.
MessageShape choose_shape(const Json& messages, const text::ChatTemplate& chat, text::ChatOptions options) {
  options.continue_final_message = false;
  const Trial trial(messages);
  std::optional<int> lost;
  for (const MessageShape& shape : shapes_for(messages)) {
    try {
      const std::optional<int> own =
          trial.first_lost(chat.render(reshaped(trial.messages(), shape), options));
      if (!own) return shape;
      lost = std::max(lost, own);
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): another shape may suit it.
    }
  }
  if (!lost) return {.content = MessageShape::Content::kText};
  const Json& message = messages[*lost];
  const std::string what = message.contains("tool_calls") ? "a tool call of " : "";
  throw ApiError(
      400,
      fmt::format("the chat template leaves {}messages[{}], of the role {}, out of the prompt; put it "
                  "into the text of another message",
                  what, *lost, json_string(message["role"].get<std::string>())),
      "messages");
}

// A forced call needs no such check, since its grammar holds the tools.
void require_tools_shown(const Json& messages, const text::ChatTemplate& chat, text::ChatOptions options) {
  Json tools = *options.tools;
  Json& first_name = tools[0]["function"]["name"];
  const std::string name = std::exchange(first_name, kMark);
  options.tools = &tools;
  if (chat.render(messages, options).find(kMark) != std::string::npos) return;
  if (messages[0]["role"] == "system" && messages[0]["content"].dump().find(name) != std::string::npos)
    return;
  throw ApiError(400,
                 "the chat template leaves the tools out of the prompt; describe them by name in a system "
                 "message, set tool_choice to \"required\", or start with another --chat-template",
                 "tools");
}

bool model_may_choose_tools(const Field& choice) {
  if (!choice.present() || choice.is_string()) return choice.text().value_or("auto") == "auto";
  return choice["allowed_tools"]["mode"].text() == "auto";
}

std::string final_text(const Json& messages) {
  return reshaped(Json::array({messages.back()}), {MessageShape::Content::kText, true})[0]["content"];
}

}  // namespace

Conversation render_conversation(const Field& body, const ServedModel& model) {
  if (!model.chat_template) {
    throw ApiError(400,
                   model.why_no_chat_template + ": use /v1/completions, or start with --chat-template FILE",
                   "messages");
  }
  const text::ChatTemplate& chat = *model.chat_template;
  const Json messages = read_messages(body["messages"], model);
  const Effort* effort = read_effort(body["reasoning_effort"]);
  const Json variables = read_variables(body, effort, model.default_template_variables);
  const bool continues = body["continue_final_message"].flag().value_or(false);
  const text::ChatOptions options{
      .tools = read_tool_names(body["tools"]).empty() ? nullptr : &body["tools"].json(),
      .kwargs = &variables,
      .add_generation_prompt = body["add_generation_prompt"].flag().value_or(!continues),
      .continue_final_message = continues};
  if (continues && options.add_generation_prompt)
    body["continue_final_message"].refuse("cannot be combined with add_generation_prompt");
  const MessageShape shape = choose_shape(messages, chat, options);
  Conversation conversation;
  try {
    const Json shaped = reshaped(messages, shape);
    conversation.prompt = chat.render(shaped, options);
    if (options.tools != nullptr && model.call_format && model_may_choose_tools(body["tool_choice"]))
      require_tools_shown(shaped, chat, options);
  } catch (const ApiError&) {
    throw;
  } catch (const InputError& error) {
    throw ApiError(400, clipped(error.what(), 1000), "messages");
  }

  conversation.images = expand_images(body, model, conversation.prompt);
  const int budget = body["thinking_token_budget"].integer(-1, INT_MAX).value_or(-1);
  if (!model.thinking_format) return conversation;
  conversation.thinking =
      thinking_after(*model.thinking_format, conversation.prompt, continues ? final_text(messages) : "");
  if (!conversation.thinking) return conversation;
  if (budget >= 0) {
    conversation.thinking->budget = budget;
  } else if (effort != nullptr && chat.source().find("reasoning_effort") == std::string::npos) {
    conversation.thinking->budget = effort->budget;
  }
  return conversation;
}

}  // namespace lorafleet::gateway
