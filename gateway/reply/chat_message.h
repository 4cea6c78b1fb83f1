// The assistant's message of a choice that may call tools, as a whole or as deltas.
#pragma once

#include <string>
#include <string_view>

#include "text/tools/call_parser.h"

namespace lorafleet::gateway {

class ChatMessage {
 public:
  // `syntax` outlives this.
  ChatMessage(const text::CallSyntax& syntax, bool streamed)
      : parser_(syntax), mistral_(is_mistral(syntax.format)), streamed_(streamed) {}

  text::CallParser& parser() { return parser_; }
  bool has_calls() const { return !parser_.reply().calls.empty(); }

  // The members `content` and, if a call has changed, `tool_calls`: what is new since the last call.
  std::string take_members();

 private:
  std::string new_id() const;

  text::CallParser parser_;
  bool mistral_;
  bool streamed_;
  size_t taken_text_ = 0;
  size_t taken_calls_ = 0;
  size_t taken_arguments_ = 0;  // Of the last of those.
};

}  // namespace lorafleet::gateway
