// The pieces of a chat that both translations make.
#include "gateway/request/dialects.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace lorafleet::gateway {

nlohmann::ordered_json members_except(const Field& body, std::initializer_list<std::string_view> names) {
  if (body["n"].integer(1, INT32_MAX).value_or(1) > 1) body["n"].refuse("needs /v1/chat/completions");
  for (const char* name : {"logprobs", "top_logprobs"}) {
    if (body[name].present() && body[name].shown() != "false" && body[name].shown() != "0")
      body[name].refuse("needs /v1/chat/completions");
  }
  if (body["prompt_logprobs"].present()) body["prompt_logprobs"].refuse("needs /v1/chat/completions");
  nlohmann::ordered_json kept = nlohmann::ordered_json::object();
  for (const auto& [key, value] : body.json().items()) {
    if (std::ranges::count(names, key) == 0) kept[key] = value;
  }
  return kept;
}

nlohmann::ordered_json image_part(const Field& part) {
  const Field source = part["source"];
  const std::string url = part["type"].text() == "input_image"
                              ? std::string(*part["image_url"].required().text())
                          : source.required()["type"].text() == "url"
                              ? std::string(*source["url"].required().text())
                              : "data:;base64," + std::string(*source["data"].required().text());
  return {{"type", "image_url"}, {"image_url", url}};
}

nlohmann::ordered_json text_content(const Field& field) {
  if (field.required().is_string()) return field.json();
  if (!field.is_list()) field.expected("a string or a list of parts");
  nlohmann::ordered_json parts = nlohmann::ordered_json::array();
  for (size_t i = 0; i < field.size(kMaxListedItems); ++i) {
    const Field part = field.item(i);
    const std::string_view type = *part["type"].required().text();
    if (type == "image" || type == "input_image") {
      parts.push_back(image_part(part));
      continue;
    }
    if (type != "text" && type != "input_text" && type != "output_text" && type != "refusal")
      part["type"].expected("a kind of text or an image");
    parts.push_back(
        {{"type", "text"}, {"text", *part[type == "refusal" ? "refusal" : "text"].required().text()}});
  }
  return parts;
}

nlohmann::ordered_json function_tool(const Field& tool, const Field& parameters) {
  nlohmann::ordered_json function = {{"name", *tool["name"].required().text()}};
  if (const auto description = tool["description"].text()) function["description"] = *description;
  if (!parameters.keys().empty()) function["parameters"] = parameters.json();
  if (const auto strict = tool["strict"].flag()) function["strict"] = *strict;
  return {{"type", "function"}, {"function", std::move(function)}};
}

nlohmann::ordered_json function_call(const Field& id, const Field& name, const Field& arguments) {
  return {{"id", *id.required().text()},
          {"function", {{"name", *name.required().text()}, {"arguments", arguments.required().json()}}}};
}

nlohmann::ordered_json named_function(const Field& name) {
  return {{"type", "function"}, {"function", {{"name", *name.required().text()}}}};
}

}  // namespace lorafleet::gateway
