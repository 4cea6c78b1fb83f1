// Writes requests, and gathers a reply from one body or from a stream's events.
#include "sdk/generation_wire.h"

#include <algorithm>

#include "sdk/connection.h"
#include "sdk/json.h"

namespace lorafleet::sdk {
namespace {

Json parse_object(const std::string& text, const std::string& what) {
  Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) throw Error(Error::Kind::kLocal, what + " is not a JSON object");
  return json;
}

Json function_of(Json function) { return {{"type", "function"}, {"function", std::move(function)}}; }

Json message_json(const Message& message) {
  Json json = {{"role", message.role}, {"content", message.content}};
  if (!message.tool_call_id.empty()) json["tool_call_id"] = message.tool_call_id;
  for (const ToolCall& call : message.tool_calls) {
    json["tool_calls"].push_back(function_of({{"name", call.name}, {"arguments", call.arguments}}));
    json["tool_calls"].back()["id"] = call.id;
  }
  return json;
}

void add_tools(const Request& request, Json& body) {
  for (const Tool& tool : request.tools) {
    Json function = {{"name", tool.name}, {"description", tool.description}};
    if (!tool.parameters.empty())
      function["parameters"] = parse_object(tool.parameters, "the schema of the tool " + tool.name);
    body["tools"].push_back(function_of(std::move(function)));
  }
  const std::string& choice = request.tool_choice;
  if (choice.empty()) return;
  const bool is_mode = choice == "auto" || choice == "none" || choice == "required";
  body["tool_choice"] = is_mode ? Json(choice) : function_of({{"name", choice}});
}

std::string write_request(Json body, const Request& request, Delivery delivery) {
  if (!request.model.empty()) body["model"] = request.model;
  for (const auto& [name, strength] : request.adapters)
    body["adapters"].push_back({{"name", name}, {"strength", strength}});
  if (request.max_tokens) body["max_tokens"] = *request.max_tokens;
  if (request.temperature) body["temperature"] = *request.temperature;
  if (request.top_p) body["top_p"] = *request.top_p;
  if (request.seed) body["seed"] = *request.seed;
  if (!request.stop.empty()) body["stop"] = request.stop;
  if (!request.json_schema.empty()) {
    body["response_format"] = {
        {"type", "json_schema"},
        {"json_schema", {{"name", "reply"}, {"schema", parse_object(request.json_schema, "the schema")}}}};
  }
  add_tools(request, body);
  if (!request.extra_json.empty()) body.update(parse_object(request.extra_json, "the text of extra fields"));
  body["stream"] = delivery == Delivery::kStream;
  if (delivery == Delivery::kStream) body["stream_options"] = {{"include_usage", true}};
  return text_of(body);
}

// A stream spreads a call over several events, which give its index.
void gather_tool_calls(const Json& pieces, std::vector<ToolCall>& calls) {
  for (const Json& piece : pieces) {
    const size_t index = std::min(piece.value("index", calls.size()), calls.size());
    ToolCall& call = index == calls.size() ? calls.emplace_back() : calls[index];
    std::string arguments;
    take(piece, "id", call.id);
    take(member(piece, "function"), "name", call.name);
    take(member(piece, "function"), "arguments", arguments);
    call.arguments += arguments;
  }
}

std::string gather(const Json& json, Reply& reply) {
  take(json, "id", reply.id);
  take(json, "adapter_versions", reply.adapter_versions);
  const Json& usage = member(json, "usage");
  take(usage, "prompt_tokens", reply.prompt_tokens);
  take(usage, "completion_tokens", reply.completion_tokens);
  take(member(usage, "prompt_tokens_details"), "cached_tokens", reply.cached_tokens);
  std::string text;
  for (const Json& choice : json.at("choices")) {
    if (choice.value("index", 0) != 0) continue;
    const Json& message = member(choice, choice.contains("delta") ? "delta" : "message");
    take(choice, "text", text);
    take(message, "content", text);
    std::string thought;
    take(message, "reasoning", thought);
    reply.reasoning += thought;
    take(choice, "finish_reason", reply.finish_reason);
    gather_tool_calls(member(message, "tool_calls"), reply.tool_calls);
  }
  reply.text += text;
  return text;
}

}  // namespace

std::string write_chat(const std::vector<Message>& messages, const Request& request, Delivery delivery) {
  Json body = {{"messages", Json::array()}};
  for (const Message& message : messages) body["messages"].push_back(message_json(message));
  return write_request(std::move(body), request, delivery);
}

std::string write_completion(const std::string& prompt, const Request& request, Delivery delivery) {
  return write_request({{"prompt", prompt}}, request, delivery);
}

std::optional<Reply> read_reply(std::string_view body) {
  return read(body, [](const Json& json) {
    Reply reply{.json = text_of(json)};
    gather(json, reply);
    return reply;
  });
}

std::optional<std::vector<std::string>> read_models(std::string_view body) {
  return read(body, [](const Json& json) {
    std::vector<std::string> names;
    for (const Json& model : json.at("data")) names.push_back(model.at("id").get<std::string>());
    return names;
  });
}

std::optional<std::string> read_event(std::string_view event, Reply& reply) {
  return read(event, [&](const Json& json) {
    if (const Json& error = member(json, "error"); !error.is_null()) {
      const int status = error.value("code", 500);
      throw Error(kind_of_status(status), error.at("message").get<std::string>(), status);
    }
    return gather(json, reply);
  });
}

}  // namespace lorafleet::sdk
