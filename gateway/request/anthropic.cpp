// Restates a request of Anthropic's Messages API. The results of calls in a user's message become messages of
// their own.
#include <nlohmann/json.hpp>

#include "gateway/request/dialects.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;

Json result_message(const Field& block) {
  Json content = block["content"].present() ? text_content(block["content"]) : Json("");
  // No template has a place for the flag, so it goes into the text.
  if (block["is_error"].flag().value_or(false)) {
    Json& first = content.is_string() ? content : content.empty() ? (content = "") : content[0]["text"];
    first = "Error: " + first.get<std::string>();
  }
  return {{"role", "tool"},
          {"tool_call_id", *block["tool_use_id"].required().text()},
          {"content", std::move(content)}};
}

void add_blocks(const Field& message, Json& messages) {
  const std::string role(*message.required()["role"].required().text());
  const Field content = message["content"].required();
  if (!content.is_list() || content.size(kMaxListedItems) == 0)
    return messages.push_back(
        {{"role", role}, {"content", content.is_list() ? Json("") : text_content(content)}});
  bool is_open = false;
  const auto current = [&]() -> Json& {
    if (!std::exchange(is_open, true)) messages.push_back({{"role", role}});
    return messages.back();
  };
  for (size_t i = 0; i < content.size(kMaxListedItems); ++i) {
    const Field block = content.item(i);
    const std::string_view type = *block["type"].required().text();
    if (type == "text" || (type == "thinking" && role == "assistant")) {
      const std::string key(type);
      current()["content"].push_back({{"type", key}, {key, *block[key].required().text()}});
    } else if (type == "image" && role == "user") {
      current()["content"].push_back(image_part(block));
    } else if (type == "tool_use" && role == "assistant") {
      current()["tool_calls"].push_back(function_call(block["id"], block["name"], block["input"]));
    } else if (type == "tool_result" && role == "user") {
      messages.push_back(result_message(block));
      is_open = false;
    } else {
      block["type"].expected(role == "assistant" ? "text, thinking or tool_use"
                                                 : "text, image or tool_result");
    }
  }
}

void add_tools_of_anthropic(const Field& body, Json& chat) {
  for (size_t i = 0; i < body["tools"].size(kMaxListedItems); ++i) {
    const Field tool = body["tools"].item(i);
    if (tool["type"].text().value_or("custom") != "custom")
      tool["type"].expected(R"("custom", since this server runs no tools itself)");
    chat["tools"].push_back(function_tool(tool, tool["input_schema"]));
  }
  const Field choice = body["tool_choice"];
  if (!choice.present()) return;
  const std::string_view type = *choice["type"].required().text();
  if (type != "auto" && type != "any" && type != "tool" && type != "none")
    choice["type"].expected("auto, any, tool or none");
  chat["tool_choice"] =
      type == "tool" ? named_function(choice["name"]) : Json(type == "any" ? "required" : type);
  if (choice["disable_parallel_tool_use"].flag().value_or(false)) chat["parallel_tool_calls"] = false;
}

void add_thinking_of_anthropic(const Field& body, Json& chat) {
  if (const auto effort = body["output_config"]["effort"].text()) chat["reasoning_effort"] = *effort;
  const Field thinking = body["thinking"];
  if (!thinking.present()) return;
  const std::string_view type = *thinking["type"].required().text();
  if (type == "disabled") {
    chat["reasoning_effort"] = "none";
  } else if (type == "enabled") {
    chat.emplace("reasoning_effort", "high");
    chat["thinking_token_budget"] = *thinking["budget_tokens"].required().integer(0, INT32_MAX);
  } else if (type != "adaptive") {
    thinking["type"].expected("enabled, disabled or adaptive");
  }
}

}  // namespace

Field chat_of_anthropic(const Field& body) {
  if (body["mcp_servers"].size(kMaxListedItems) > 0)
    body["mcp_servers"].refuse("is not supported, since this server runs no tools itself");
  Json chat = members_except(body, {"messages", "system", "tools", "tool_choice", "service_tier"});
  Json messages = Json::array();
  if (body["system"].present())
    messages.push_back({{"role", "system"}, {"content", text_content(body["system"])}});
  if (body["messages"].required().size(kMaxListedItems) == 0)
    body["messages"].expected("a list that is not empty");
  for (size_t i = 0; i < body["messages"].size(kMaxListedItems); ++i)
    add_blocks(body["messages"].item(i), messages);
  if (messages.back()["role"] == "assistant") chat["continue_final_message"] = true;
  chat["messages"] = std::move(messages);
  if (const auto user = body["metadata"]["user_id"].text()) chat["user"] = *user;
  add_tools_of_anthropic(body, chat);
  add_thinking_of_anthropic(body, chat);
  if (body["stop_sequences"].size(kMaxListedItems) > 0) chat["stop"] = body["stop_sequences"].json();
  if (const Field format =
          body["output_format"].present() ? body["output_format"] : body["output_config"]["format"];
      format.present()) {
    if (format["type"].required().text() != "json_schema") format["type"].expected(R"("json_schema")");
    chat["response_format"] = {{"type", "json_schema"},
                               {"json_schema", {{"schema", format["schema"].required().json()}}}};
  }
  return Field::of(std::move(chat));
}

}  // namespace lorafleet::gateway
