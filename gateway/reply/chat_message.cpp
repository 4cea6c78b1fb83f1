// A call's first delta has its id and name, and later ones add to its arguments.
#include "gateway/reply/chat_message.h"

#include <fmt/format.h>

#include <random>
#include <utility>

#include "gateway/api/json_text.h"

namespace lorafleet::gateway {

// Mistral's templates take back only ids of nine letters or digits.
std::string ChatMessage::new_id() const {
  constexpr std::string_view kAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::random_device device;
  std::seed_seq seeds = {device(), device(), device(), device()};
  std::mt19937 bits(seeds);
  std::string id = mistral_ ? "" : "call_";
  for (int i = 0; i < (mistral_ ? 9 : 24); ++i) id += kAlphabet[bits() % kAlphabet.size()];
  return id;
}

std::string ChatMessage::take_members() {
  const auto& [text, calls] = parser_.reply();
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
                    streamed_ ? fmt::format(R"("index":{},)", taken_calls_) : "", new_id(),
                    json_string(calls[taken_calls_].name), json_string(calls[taken_calls_].arguments)));
  }
  if (!calls.empty()) taken_arguments_ = calls.back().arguments.size();

  const std::string_view news = std::string_view(text).substr(std::exchange(taken_text_, text.size()));
  const bool no_content = news.empty() && (streamed_ || !calls.empty());
  return fmt::format(R"("content":{}{})", no_content ? "null" : json_string(news),
                     items.empty() ? "" : fmt::format(R"(,"tool_calls":[{}])", items));
}

}  // namespace lorafleet::gateway
