// Restates a request of OpenAI's Responses API. Its items of thinking, text and calls gather into one
// message.
#include <nlohmann/json.hpp>

#include "gateway/request/dialects.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;

// The assistant's message that the item goes on with. Thinking comes before text in one, and text before
// calls.
Json& turn_without(Json& messages, std::initializer_list<const char*> members) {
  const auto has = [&](const char* member) { return messages.back().contains(member); };
  if (messages.empty() || messages.back()["role"] != "assistant" || std::ranges::any_of(members, has))
    messages.push_back({{"role", "assistant"}});
  return messages.back();
}

std::string thought_in(const Field& item) {
  const Field parts = item[item["content"].size(kMaxListedItems) > 0 ? "content" : "summary"];
  std::string thought;
  for (size_t i = 0; i < parts.size(kMaxListedItems); ++i)
    thought += *parts.item(i)["text"].required().text();
  return thought;
}

void add_item(const Field& item, Json& messages) {
  const std::string_view type = item.required()["type"].text().value_or("message");
  if (type == "message" && item["role"].required().text() == "assistant") {
    turn_without(messages, {"content", "tool_calls"})["content"] = text_content(item["content"]);
  } else if (type == "message") {
    messages.push_back({{"role", item["role"].json()}, {"content", text_content(item["content"])}});
  } else if (type == "reasoning") {
    turn_without(messages, {"reasoning", "content", "tool_calls"})["reasoning"] = thought_in(item);
  } else if (type == "function_call") {
    turn_without(messages, {})["tool_calls"].push_back(
        function_call(item["call_id"], item["name"], item["arguments"]));
  } else if (type == "function_call_output") {
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", *item["call_id"].required().text()},
                        {"content", text_content(item["output"])}});
  } else {
    item["type"].expected("message, reasoning, function_call or function_call_output");
  }
}

Json messages_of_responses(const Field& body) {
  Json messages = Json::array();
  if (const auto instructions = body["instructions"].text())
    messages.push_back({{"role", "system"}, {"content", *instructions}});
  const Field input = body["input"].required();
  if (input.is_string()) {
    messages.push_back({{"role", "user"}, {"content", input.json()}});
  } else if (!input.is_list() || (messages.empty() && input.size(kMaxListedItems) == 0)) {
    input.expected("a string, or a list of items that is not empty");
  }
  for (size_t i = 0; input.is_list() && i < input.size(kMaxListedItems); ++i)
    add_item(input.item(i), messages);
  return messages;
}

Field require_function(Field tool) {
  if (tool["type"].required().text() != "function")
    tool["type"].expected(R"("function", since this server runs no tools itself)");
  return tool;
}

Json tool_choice_of_responses(const Field& choice) {
  if (choice.is_string()) return choice.json();
  if (choice["type"].text() != "allowed_tools") return named_function(require_function(choice)["name"]);
  Json tools = Json::array();
  for (size_t i = 0; i < choice["tools"].required().size(kMaxListedItems); ++i)
    tools.push_back(named_function(require_function(choice["tools"].item(i))["name"]));
  return {{"type", "allowed_tools"},
          {"allowed_tools", {{"mode", *choice["mode"].required().text()}, {"tools", std::move(tools)}}}};
}

void refuse_state(const Field& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (body[name].present())
      body[name].refuse(
          "needs stored state, and this server keeps none; send the whole conversation as input");
  }
  if (body["background"].flag().value_or(false))
    body["background"].refuse("is not supported; use /v1/batches");
  for (size_t i = 0; i < body["include"].size(kMaxListedItems); ++i) {
    if (body["include"].item(i).text() == "message.output_text.logprobs")
      body["include"].refuse("asks for log-probabilities, which need /v1/chat/completions");
  }
}

}  // namespace

Field chat_of_responses(const Field& body) {
  refuse_state(body);
  Json chat = members_except(body, {"input", "instructions", "tools", "tool_choice"});
  chat["messages"] = messages_of_responses(body);
  for (size_t i = 0; i < body["tools"].size(kMaxListedItems); ++i) {
    const Field tool = body["tools"].item(i);
    chat["tools"].push_back(function_tool(require_function(tool), tool["parameters"]));
  }
  if (body["tool_choice"].present()) chat["tool_choice"] = tool_choice_of_responses(body["tool_choice"]);
  if (const auto most = body["max_output_tokens"].integer(1, INT32_MAX))
    chat["max_completion_tokens"] = *most;
  if (const auto effort = body["reasoning"]["effort"].text()) chat["reasoning_effort"] = *effort;
  if (const Field format = body["text"]["format"]; format.present()) {
    chat["response_format"] = {{"type", *format["type"].required().text()}};
    if (format["type"].text() == "json_schema")
      chat["response_format"]["json_schema"] = {{"schema", format["schema"].required().json()}};
  }
  return Field::of(std::move(chat));
}

std::string responses_settings(const Field& body) {
  Json settings = {{"tools", Json::array()},
                   {"tool_choice", "auto"},
                   {"parallel_tool_calls", true},
                   {"instructions", nullptr},
                   {"max_output_tokens", nullptr},
                   {"metadata", nullptr},
                   {"temperature", nullptr},
                   {"top_p", nullptr},
                   {"text", nullptr}};
  for (auto& [name, value] : settings.get_ref<Json::object_t&>()) {
    if (body[name].present()) value = body[name].json();
  }
  const std::string object = settings.dump();
  return object.substr(1, object.size() - 2);
}

}  // namespace lorafleet::gateway
