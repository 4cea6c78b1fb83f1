// A text is always tokenized whole. A part of it begins where its tokens part from those of the text before
// it.
#include "gateway/training/examples.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "gateway/api/error.h"
#include "gateway/request/conversation.h"

namespace lorafleet::gateway {
namespace {

using TokenList = std::vector<model::Token>;

constexpr size_t kMaxTrainedMessages = 512;

// Tokens, and which of them are learnt.
class MarkedTokens {
 public:
  MarkedTokens(TokenList tokens, const ServedModel& model)
      : tokens_(std::move(tokens)), learnt_(tokens_.size()) {
    if (std::ssize(tokens_) > model.context_length)
      throw InputError(fmt::format("it has {} tokens, and the model takes {}; shorten it or split it",
                                   tokens_.size(), model.context_length));
    if (std::ranges::any_of(tokens_, [&](model::Token token) { return token >= model.vocab; }))
      throw InputError("it has a token that the model's weights lack");
  }

  const TokenList& tokens() const { return tokens_; }
  size_t shared_with(const TokenList& other) const {
    return std::ranges::mismatch(tokens_, other).in1 - tokens_.begin();
  }
  void learn(size_t begin, size_t end) {
    std::fill(learnt_.begin() + std::min(begin, end), learnt_.begin() + end, true);
  }

  // It ends with the last learnt token.
  messages::TrainingSequence sequence() const {
    size_t end = tokens_.size();
    while (end > 1 && !learnt_[end - 1]) --end;
    if (end <= 1) throw InputError("it has no token to learn");
    messages::TrainingSequence sequence{.tokens = {tokens_.begin(), tokens_.begin() + end - 1}};
    for (size_t next = 1; next < end; ++next) {
      sequence.targets.push_back(learnt_[next] ? tokens_[next] : model::kNoTarget);
      sequence.weights.push_back(learnt_[next] ? 1 : 0);
    }
    return sequence;
  }

 private:
  TokenList tokens_;
  std::vector<bool> learnt_;
};

bool is_end_token(const ServedModel& model, model::Token token) {
  return std::ranges::count(model.end_tokens, token) > 0;
}

// The model also learns to stop.
messages::TrainingSequence plain_sequence(const std::string& prompt, std::string_view rest,
                                          const ServedModel& model) {
  const text::Tokenizer& tokenizer = model.tokenizer_for("training_file");
  TokenList tokens = tokenizer.encode(prompt + std::string(rest), text::AddSpecial::kYes);
  if (rest.empty()) throw InputError("it has no text to learn");
  if (tokenizer.eos() && (tokens.empty() || !is_end_token(model, tokens.back())))
    tokens.push_back(tokenizer.eos()->id);
  MarkedTokens marked(std::move(tokens), model);
  marked.learn(marked.shared_with(tokenizer.encode(prompt, text::AddSpecial::kYes)), marked.tokens().size());
  return marked.sequence();
}

class Chat {
 public:
  Chat(const Field& line, nlohmann::ordered_json messages, const ServedModel& model)
      : messages_(std::move(messages)), model_(model) {
    for (const char* key : {"tools", "documents", "chat_template_kwargs"}) {
      if (line[key].present()) settings_[key] = line[key].json();
    }
  }

  // Of the assistant's turns from `first` on.
  std::vector<messages::TrainingSequence> sequences(size_t first) const {
    std::vector<size_t> turns;
    MarkedTokens whole(tokens_of(messages_.size(), false), model_);
    const Field list = Field::of({{"messages", messages_}})["messages"];
    for (size_t index = first; index < messages_.size(); ++index) {
      const Field message = list.item(index);
      if (message["role"].text() == "assistant" && message["weight"].integer(0, 1).value_or(1) == 1)
        turns.push_back(index);
    }
    if (turns.empty()) throw InputError("it has no message of the assistant's to learn");
    if (turns.front() == 0)
      throw InputError("it begins with the assistant's message, which then answers nothing");
    std::vector<messages::TrainingSequence> sequences;
    bool uses_whole = false;
    for (const size_t index : turns) {
      MarkedTokens own(tokens_of(index + 1, false), model_);
      const size_t begin = own.shared_with(tokens_of(index, true));
      // What a template puts behind the end of a turn is never generated.
      size_t end = own.tokens().size();
      while (end > begin && !is_end_token(model_, own.tokens()[end - 1])) --end;
      if (end == begin) end = own.tokens().size();
      const bool is_in_whole = whole.shared_with(own.tokens()) >= end;
      (is_in_whole ? whole : own).learn(begin, end);
      uses_whole |= is_in_whole;
      if (!is_in_whole) sequences.push_back(own.sequence());
    }
    if (uses_whole) sequences.push_back(whole.sequence());
    return sequences;
  }

 private:
  TokenList tokens_of(size_t count, bool to_be_answered) const {
    nlohmann::ordered_json body = settings_;
    body["messages"] = nlohmann::ordered_json(messages_.begin(), messages_.begin() + count);
    body["add_generation_prompt"] = to_be_answered;
    const Conversation conversation = render_conversation(Field::of(std::move(body)), model_);
    if (!conversation.images.empty()) throw InputError("training on images is not supported");
    return model_.tokenizer_for("training_file").encode(conversation.prompt, text::AddSpecial::kNo);
  }

  nlohmann::ordered_json messages_;
  nlohmann::ordered_json settings_ = nlohmann::ordered_json::object();
  const ServedModel& model_;
};

nlohmann::ordered_json message_list(const Field& field) {
  if (field.required().size(kMaxTrainedMessages) == 0) field.expected("a list of at least one message");
  return field.json();
}

}  // namespace

std::vector<messages::TrainingSequence> sequences_of(const Field& line, const ServedModel& model) {
  const Field prompt = line["prompt"];
  const Field completion = line["completion"];
  const int forms = line["messages"].present() + completion.present() + line["text"].present();
  if (forms != 1)
    throw InputError(R"(it must have just one of "messages", "prompt" with "completion", and "text")");
  if (line["messages"].present()) return Chat(line, message_list(line["messages"]), model).sequences(0);
  if (!completion.present()) return {plain_sequence("", *line["text"].text(), model)};
  if (!prompt.required().is_list())
    return {plain_sequence(std::string(*prompt.text()), *completion.text(), model)};
  nlohmann::ordered_json messages = message_list(prompt);
  for (const nlohmann::ordered_json& message : message_list(completion)) messages.push_back(message);
  return Chat(line, std::move(messages), model).sequences(prompt.json().size());
}

}  // namespace lorafleet::gateway
