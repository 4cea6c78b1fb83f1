// Checks chat messages and gives them the shape that templates expect.
#include "gateway/request/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "gateway/api/error.h"
#include "gateway/api/json_text.h"
#include "gateway/request/tools.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxMessages = 1 << 14;
constexpr size_t kMaxRoleBytes = 64;
constexpr int kMaxArgumentsDepth = 64;
constexpr size_t kMistralIdBytes = 9;
constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};

std::string read_role(const Field& field, const std::string& source) {
  std::string role(*field.required().text(kMaxRoleBytes));
  if (std::ranges::find(kRoles, role) != kRoles.end()) return role;
  const auto names_role = [&](char quote) { return source.find(quote + role + quote) != std::string::npos; };
  if (!role.empty() && (names_role('\'') || names_role('"'))) return role;
  if (role == "developer") return "system";
  field.expected("system, developer, user, assistant, tool or a role that the chat template names");
}

// Parts are joined by line ends, as vLLM joins them.
std::string read_content(const Field& content) {
  if (content.is_string()) return std::string(*content.text());
  if (!content.is_list()) content.expected("a string or a list of parts");
  std::string text;
  for (size_t i = 0; i < content.size(kMaxMessages); ++i) {
    const Field part = content.item(i);
    if (i > 0) text += '\n';
    if (!part.is_string() && part["type"].required().text() != "text") {
      part["type"].expected(R"("text", since the model takes text alone)");
    }
    text += *(part.is_string() ? part : part["text"]).required().text();
  }
  return text;
}

// Mistral's templates raise an error for a longer id, such as one that another model made.
std::string read_call_id(const Field& field, const ServedModel& model) {
  const std::string_view id = *field.text();
  const bool cut = model.call_format && is_mistral(*model.call_format) && id.size() > kMistralIdBytes;
  return cut ? repair_utf8(id.substr(id.size() - kMistralIdBytes)) : std::string(id);
}

// OpenAI's API has them as a string, and templates as an object. A model's own broken JSON stays a string.
Json read_arguments(const Field& field) {
  if (!field.is_string()) return field.keys().empty() ? Json::object() : field.json();
  if (field.text()->empty()) return Json::object();
  try {
    return Field::parse_object(*field.text(), kMaxArgumentsDepth).json();
  } catch (const ApiError&) {
    return field.json();
  }
}

Json read_tool_calls(const Field& field, const ServedModel& model) {
  Json calls = Json::array();
  for (size_t i = 0; i < field.size(kMaxMessages); ++i) {
    const Field call = field.item(i);
    const Field function = call["function"].required();
    Json copy = Json::object();
    if (call["id"].present()) copy["id"] = read_call_id(call["id"], model);
    copy["type"] = "function";
    copy["function"] = {{"name", *function["name"].required().text()},
                        {"arguments", read_arguments(function["arguments"])}};
    calls.push_back(std::move(copy));
  }
  return calls;
}

Json read_messages(const Field& field, const ServedModel& model, const std::string& source) {
  if (field.required().size(kMaxMessages) == 0) field.expected("a list of at least one message");
  Json messages = Json::array();
  for (size_t i = 0; i < field.size(kMaxMessages); ++i) {
    const Field message = field.item(i);
    const std::string role = read_role(message["role"], source);
    const Field content = message["content"];
    Json copy = {{"role", role}, {"content", ""}};
    if (content.present() || role != "assistant") copy["content"] = read_content(content.required());
    // Clients send replies back with their unused members null, and templates test whether those exist.
    for (const std::string& key : message.keys()) {
      if (key != "role" && key != "content" && message[key].present()) copy[key] = message[key].json();
    }
    if (message["tool_call_id"].present())
      copy["tool_call_id"] = read_call_id(message["tool_call_id"], model);
    copy["tool_calls"] = read_tool_calls(message["tool_calls"], model);
    if (copy["tool_calls"].empty()) copy.erase("tool_calls");
    messages.push_back(std::move(copy));
  }
  return messages;
}

Json read_variables(const Field& body) {
  const Field kwargs = body["chat_template_kwargs"];
  Json variables = kwargs.keys().empty() ? Json::object() : kwargs.json();
  if (body["documents"].size(kMaxMessages) > 0) variables["documents"] = body["documents"].json();
  return variables;
}

}  // namespace

std::string render_conversation(const Field& body, const ServedModel& model) {
  if (!model.chat_template) {
    throw ApiError(400,
                   model.why_no_chat_template + ": use /v1/completions, or start with --chat-template FILE",
                   "messages");
  }
  const Json messages = read_messages(body["messages"], model, model.chat_template->source());
  const Json variables = read_variables(body);
  const Json* tools = read_tool_names(body["tools"]).empty() ? nullptr : &body["tools"].json();
  const bool continues = body["continue_final_message"].flag().value_or(false);
  const bool opens_reply = body["add_generation_prompt"].flag().value_or(!continues);
  if (continues && opens_reply)
    body["continue_final_message"].refuse("cannot be combined with add_generation_prompt");
  try {
    return model.chat_template->render(messages, {.tools = tools,
                                                  .kwargs = &variables,
                                                  .add_generation_prompt = opens_reply,
                                                  .continue_final_message = continues});
  } catch (const InputError& error) {
    throw ApiError(400, clipped(error.what(), 1000), "messages");
  }
}

}  // namespace lorafleet::gateway
