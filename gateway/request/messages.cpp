// OpenAI's API has more spellings of a message than templates know.
#include "gateway/request/messages.h"

#include <algorithm>
#include <array>

#include "base/strings/utf8.h"
#include "gateway/api/error.h"
#include "gateway/request/images.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxMessages = 1 << 14;
constexpr size_t kMaxRoleBytes = 64;
constexpr size_t kMostAddedMembers = 4;
constexpr int kMaxArgumentsDepth = 64;
constexpr size_t kMistralIdBytes = 9;
constexpr const char* kArgumentsText =
    "arguments_text";  // As the client wrote them. No template sees this key.
constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};

std::string read_role(const Field& field, const std::string& source) {
  std::string role(*field.required().text(kMaxRoleBytes));
  if (std::ranges::find(kRoles, role) != kRoles.end()) return role;
  const auto names_role = [&](char quote) { return source.find(quote + role + quote) != std::string::npos; };
  if (!role.empty() && (names_role('\'') || names_role('"'))) return role;
  if (role == "developer") return "system";
  field.expected("system, developer, user, assistant, tool or a role that the chat template names");
}

// Mistral's templates raise an error for a longer id, such as one that another model made.
std::string read_call_id(const Field& field, const ServedModel& model) {
  const std::string_view id = *field.text();
  const bool cut =
      model.call_format && spelling_of(*model.call_format).short_ids && id.size() > kMistralIdBytes;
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
    copy["function"][kArgumentsText] = function["arguments"].is_string()
                                           ? function["arguments"].json()
                                           : Json(copy["function"]["arguments"].dump());
    calls.push_back(std::move(copy));
  }
  return calls;
}

Json text_part(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

// Thinking is added to `thought`, and is no part of the result.
Json read_parts(const Field& content, bool of_assistant, const ServedModel& model, std::string& thought) {
  if (!content.is_list()) content.expected("a string or a list of parts");
  Json parts = Json::array();
  for (size_t i = 0; i < content.size(kMaxMessages); ++i) {
    const Field part = content.item(i);
    const std::string_view type = part.is_string() ? "text" : *part["type"].required().text();
    if (type == "text" || type == "input_text" || type == "output_text") {
      parts.push_back(text_part(*(part.is_string() ? part : part["text"]).required().text()));
    } else if (of_assistant && type == "refusal") {
      parts.push_back(text_part(*part["refusal"].required().text()));
    } else if (of_assistant && type == "thinking") {
      thought += *part["thinking"].required().text();
    } else {
      require_vision(part["type"], model);
      if (type != "image_url") part["type"].expected(R"("text" or "image_url")");
      parts.push_back({{"type", "image"}});
    }
  }
  return parts;
}

void add_thought(const std::string& thought, const ServedModel& model, Json& message) {
  if (!model.thinking_format || model.thinking_format->opening != text::kMistralThinking.opening) {
    message["reasoning"] = message["reasoning_content"] = thought;
    // gpt-oss's template reads this instead, and takes the text beside a call for the same thing.
    const bool is_harmony =
        model.thinking_format && model.thinking_format->opening == text::kHarmonyThinking.opening;
    const Json& text = message["content"];
    if (is_harmony && (text.is_string() ? text.get_ref<const std::string&>().empty() : text.empty()))
      message["thinking"] = thought;
    return;
  }
  Json& content = message["content"];
  if (content.is_string()) content = Json::array({text_part(content.get<std::string>())});
  if (content.is_null()) content = Json::array();
  content.insert(content.begin(), Json{{"type", "thinking"}, {"thinking", thought}});
}

Json read_message(const Field& message, const ServedModel& model) {
  const std::string role = read_role(message["role"], model.chat_template->source());
  const bool of_assistant = role == "assistant";
  const Field content = message[of_assistant && !message["content"].present() ? "refusal" : "content"];
  std::string thought(message["reasoning"].text().value_or(message["reasoning_content"].text().value_or("")));
  Json copy = {{"role", role}};
  // An object that grows copies its members, and one that is given a key searches them.
  auto& members = copy.get_ref<Json::object_t&>();
  members.reserve(message.json().size() + kMostAddedMembers);
  if (content.present() || !of_assistant)
    copy["content"] =
        content.required().is_string() ? content.json() : read_parts(content, of_assistant, model, thought);
  // Clients send replies back with their unused members null, and templates test whether those exist.
  for (const auto& [key, value] : message.json().items()) {
    if (key == "content" ? !copy.contains(key) : key != "role" && !value.is_null())
      members.emplace_back(key, value);
  }
  if (!thought.empty()) add_thought(thought, model, copy);
  if (message["tool_call_id"].present()) copy["tool_call_id"] = read_call_id(message["tool_call_id"], model);
  copy["tool_calls"] = read_tool_calls(message["tool_calls"], model);
  if (!copy["tool_calls"].empty()) return copy;
  copy.erase("tool_calls");
  if (copy["content"].is_null()) copy["content"] = "";  // Templates expect null only beside calls.
  return copy;
}

// Parts are joined by line ends, as vLLM joins them.
std::string joined(const Json& parts) {
  std::string text;
  bool first = true;
  for (const Json& part : parts) {
    if (part.contains("text"))
      text += (std::exchange(first, false) ? "" : "\n") + part["text"].get<std::string>();
  }
  return text;
}

bool lacks_content(const Json& message) {
  return !message.contains("content") || message["content"].is_null();
}

}  // namespace

Json read_messages(const Field& field, const ServedModel& model) {
  if (field.required().size(kMaxMessages) == 0) field.expected("a list of at least one message");
  Json messages = Json::array();
  for (size_t i = 0; i < field.size(kMaxMessages); ++i)
    messages.push_back(read_message(field.item(i), model));
  return messages;
}

std::vector<MessageShape> shapes_for(const Json& messages) {
  using enum MessageShape::Content;
  const auto any = [&](auto holds) { return std::any_of(messages.begin(), messages.end(), holds); };
  const bool has_parts =
      any([](const Json& message) { return !lacks_content(message) && message["content"].is_array(); });
  const bool has_null = any(lacks_content);
  const bool has_calls = any([](const Json& message) { return message.contains("tool_calls"); });
  std::vector<MessageShape> shapes;
  for (const MessageShape::Content content : {kAsGiven, kText, kParts}) {
    for (const bool null_as_empty : {false, true}) {
      for (const bool arguments_as_text : {false, true}) {
        if ((content != kText || has_parts) && (!null_as_empty || has_null) &&
            (!arguments_as_text || has_calls))
          shapes.push_back({content, null_as_empty, arguments_as_text});
      }
    }
  }
  return shapes;
}

Json reshaped(Json messages, const MessageShape& shape) {
  for (Json& message : messages) {
    if (shape.null_as_empty && lacks_content(message)) message["content"] = "";
    if (!lacks_content(message)) {
      Json& content = message["content"];
      if (shape.content == MessageShape::Content::kText && content.is_array()) content = joined(content);
      if (shape.content == MessageShape::Content::kParts && content.is_string())
        content = Json::array({text_part(content.get<std::string>())});
    }
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      Json& function = call["function"];
      if (shape.arguments_as_text) function["arguments"] = Json(function[kArgumentsText]);
      function.erase(kArgumentsText);
    }
  }
  return messages;
}

}  // namespace lorafleet::gateway
