// A call's first delta has its id and name, and later ones add to its arguments.
#include "gateway/reply/chat_message.h"

#include <fmt/format.h>

#include <random>
#include <utility>

#include "gateway/api/json_text.h"

namespace lorafleet::gateway {

ChatMessage::ChatMessage(const GenerationRequest& request) : request_(request) {
  if (request.structure.thinking) splitter_.emplace(*request.structure.thinking);
  if (request.structure.calls) parser_.emplace(*request.structure.calls);
}

std::string ChatMessage::push(std::string_view piece, bool last) {
  std::string answer = splitter_ ? splitter_->push(piece) : std::string(piece);
  if (splitter_ && last) answer += splitter_->finish();
  if (!parser_) content_ += answer;
  if (parser_) parser_->push(answer);
  if (parser_ && last) parser_->finish();
  return answer;
}

std::span<const text::ToolCall> ChatMessage::calls() const {
  return parser_ ? parser_->reply().calls : std::span<const text::ToolCall>();
}

std::string ChatMessage::new_id() const {
  constexpr std::string_view kAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::random_device device;
  std::seed_seq seeds = {device(), device(), device(), device()};
  std::mt19937 bits(seeds);
  const bool is_short = spelling_of(request_.structure.calls->format).short_ids;
  std::string id = is_short ? "" : "call_";
  for (int i = 0; i < (is_short ? 9 : 24); ++i) id += kAlphabet[bits() % kAlphabet.size()];
  return id;
}

// Under vLLM's name, and under SGLang's.
std::string ChatMessage::take_thought() {
  const std::string thought = splitter_ ? splitter_->take_thought() : "";
  if (!splitter_ || !request_.reply.reasoning || (thought.empty() && request_.reply.stream)) return "";
  return fmt::format(R"(,"reasoning":{0},"reasoning_content":{0})",
                     thought.empty() ? "null" : json_string(thought));
}

std::string ChatMessage::take_calls() {
  const std::vector<text::ToolCall>& calls = parser_->reply().calls;
  std::string items;
  if (taken_calls_ > 0 && calls[taken_calls_ - 1].arguments.size() > taken_arguments_) {
    items = fmt::format(
        R"({{"index":{},"function":{{"arguments":{}}}}})", taken_calls_ - 1,
        json_string(std::string_view(calls[taken_calls_ - 1].arguments).substr(taken_arguments_)));
  }
  for (; taken_calls_ < calls.size(); ++taken_calls_) {
    append_item(
        items,
        fmt::format(R"({{{}"id":"{}","type":"function","function":{{"name":{},"arguments":{}}}}})",
                    request_.reply.stream ? fmt::format(R"("index":{},)", taken_calls_) : "", new_id(),
                    json_string(calls[taken_calls_].name), json_string(calls[taken_calls_].arguments)));
  }
  if (!calls.empty()) taken_arguments_ = calls.back().arguments.size();
  return items.empty() ? "" : fmt::format(R"(,"tool_calls":[{}])", items);
}

std::string ChatMessage::take_members() {
  if (!parser_) return R"("content":)" + json_string(std::exchange(content_, {})) + take_thought();
  const std::string& text = parser_->reply().text;
  const std::string_view news = std::string_view(text).substr(std::exchange(taken_text_, text.size()));
  const bool no_content = news.empty() && (request_.reply.stream || !calls().empty());
  return fmt::format(R"("content":{}{}{})", no_content ? "null" : json_string(news), take_thought(),
                     take_calls());
}

}  // namespace lorafleet::gateway
