// The assistant's message of a choice that may think or call tools, as a whole or as deltas.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gateway/request/request.h"

namespace lorafleet::gateway {

// What a message has gained, in the order in which the model wrote it.
struct MessageNews {
  struct Call {
    std::string id;
    std::string name;
    std::string arguments;  // So far.
  };

  std::string more_arguments;  // Of the last call of earlier news.
  std::string thought;
  std::string text;
  std::vector<Call> calls;
};

class ChatMessage {
 public:
  explicit ChatMessage(const GenerationRequest& request);  // It outlives this.

  // Returns what the piece adds to the answer: the text after any thinking, calls included.
  std::string push(std::string_view piece, bool last);
  bool done() const { return parser_ && parser_->done(); }
  std::span<const text::ToolCall> calls() const;

  // The pieces up to the first of the answer, if it began with thinking.
  int thinking_pieces() const { return has_thought_ ? pieces_before_answer_ : 0; }

  // These two give what is new since the last call of either. The second has it as the members of a chat's
  // message.
  MessageNews take_news();
  std::string take_members();

 private:
  std::string new_id() const;
  std::string calls_member(const MessageNews& news) const;

  const GenerationRequest& request_;
  std::optional<text::ThinkingSplitter> splitter_;
  std::optional<text::CallParser> parser_;
  std::string content_;  // Not yet taken. With a parser, that holds the text instead.
  int pieces_before_answer_ = 0;
  bool has_answer_ = false;
  bool has_thought_ = false;
  size_t taken_text_ = 0;
  size_t taken_calls_ = 0;
  size_t taken_arguments_ = 0;  // Of the last of those.
};

}  // namespace lorafleet::gateway
