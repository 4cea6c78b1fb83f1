// A call's first delta has its id and name, and later ones add to its arguments.
#include "gateway/reply/chat_message.h"

#include <fmt/format.h>

#include <random>
#include <tuple>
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
  has_answer_ = has_answer_ || !answer.empty();
  if (!has_answer_) ++pieces_before_answer_;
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

MessageNews ChatMessage::take_news() {
  MessageNews news{.thought = splitter_ ? splitter_->take_thought() : "",
                   .text = std::exchange(content_, {})};
  has_thought_ = has_thought_ || !news.thought.empty();
  if (!request_.reply.reasoning) news.thought.clear();
  if (!parser_) return news;
  const auto& [text, calls] = std::tie(parser_->reply().text, parser_->reply().calls);
  news.text = text.substr(std::exchange(taken_text_, text.size()));
  if (taken_calls_ > 0) news.more_arguments = calls[taken_calls_ - 1].arguments.substr(taken_arguments_);
  for (; taken_calls_ < calls.size(); ++taken_calls_)
    news.calls.push_back({new_id(), calls[taken_calls_].name, calls[taken_calls_].arguments});
  if (!calls.empty()) taken_arguments_ = calls.back().arguments.size();
  return news;
}

std::string ChatMessage::calls_member(const MessageNews& news) const {
  size_t index = taken_calls_ - news.calls.size();
  std::string items;
  if (!news.more_arguments.empty())
    items = fmt::format(R"({{"index":{},"function":{{"arguments":{}}}}})", index - 1,
                        json_string(news.more_arguments));
  for (const auto& [id, name, arguments] : news.calls) {
    append_item(items,
                fmt::format(R"({{{}"id":"{}","type":"function","function":{{"name":{},"arguments":{}}}}})",
                            request_.reply.stream ? fmt::format(R"("index":{},)", index++) : "", id,
                            json_string(name), json_string(arguments)));
  }
  return items.empty() ? "" : fmt::format(R"(,"tool_calls":[{}])", items);
}

std::string ChatMessage::take_members() {
  const MessageNews news = take_news();
  const bool no_content = parser_ && news.text.empty() && (request_.reply.stream || !calls().empty());
  std::string members = R"("content":)" + (no_content ? "null" : json_string(news.text));
  // Under vLLM's name, and under SGLang's.
  if (splitter_ && request_.reply.reasoning && !(news.thought.empty() && request_.reply.stream))
    members += fmt::format(R"(,"reasoning":{0},"reasoning_content":{0})",
                           news.thought.empty() ? "null" : json_string(news.thought));
  return members + calls_member(news);
}

}  // namespace lorafleet::gateway
