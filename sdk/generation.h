// What chat and completions take and give. docs/api.md describes each field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lorafleet::sdk {

struct StackItem {
  std::string name;  // NAME or NAME@VERSION.
  double strength = 1;
};

struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // A JSON schema, as text.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON, as text.
};

struct Message {
  std::string role;  // "system", "user", "assistant" or "tool".
  std::string content;
  std::vector<ToolCall> tool_calls;  // An assistant's.
  std::string tool_call_id;          // The call that a tool's message answers.
};

// What is empty or unset takes the server's default.
struct Request {
  std::string model;                // An adapter's NAME or NAME@VERSION; empty for the base.
  std::vector<StackItem> adapters;  // A stack on the base.
  std::optional<int> max_tokens;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int64_t> seed;
  std::vector<std::string> stop;
  std::string json_schema;  // As text. The reply's text matches it.
  std::vector<Tool> tools;
  std::string tool_choice;  // "auto", "none", "required", or a tool's name.
  std::string extra_json;   // An object of any other fields, such as {"top_k": 5}. They win over those above.
};

// The first choice.
struct Reply {
  std::string id;
  std::string text;
  std::vector<ToolCall> tool_calls;
  std::string finish_reason;                  // "stop", "length" or "tool_calls".
  std::vector<std::string> adapter_versions;  // Each NAME@VERSION that ran.
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // Of the prompt's.
  int64_t completion_tokens = 0;
  std::string json;       // As the server sent it, with every choice and log-probability; empty for a stream.
  std::string reasoning;  // What the model thought before `text`.

  // To go on with the conversation.
  Message message() const { return {"assistant", text, tool_calls, ""}; }
};

}  // namespace lorafleet::sdk
