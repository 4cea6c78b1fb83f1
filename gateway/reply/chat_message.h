// The assistant's message of a choice that may think or call tools, as a whole or as deltas.
#pragma once

#include <string>
#include <string_view>

#include "gateway/request/request.h"

namespace lorafleet::gateway {

class ChatMessage {
 public:
  explicit ChatMessage(const GenerationRequest& request);  // It outlives this.

  // Returns what the piece adds to the answer: the text after any thinking, calls included.
  std::string push(std::string_view piece, bool last);
  bool done() const { return parser_ && parser_->done(); }
  std::span<const text::ToolCall> calls() const;

  // The members of the message, with what is new since the last call.
  std::string take_members();

 private:
  std::string new_id() const;
  std::string take_thought();
  std::string take_calls();

  const GenerationRequest& request_;
  std::optional<text::ThinkingSplitter> splitter_;
  std::optional<text::CallParser> parser_;
  std::string content_;  // Not yet taken. With a parser, that holds the text instead.
  size_t taken_text_ = 0;
  size_t taken_calls_ = 0;
  size_t taken_arguments_ = 0;  // Of the last of those.
};

}  // namespace lorafleet::gateway
