// Lets clients use the model's tokenizer.
#include "gateway/routes/tokenize.h"

#include <fmt/format.h>

#include "gateway/api/error.h"
#include "gateway/api/json_text.h"
#include "gateway/request/conversation.h"
#include "gateway/request/prompts.h"
#include "gateway/request/unsupported.h"

namespace lorafleet::gateway {
namespace {

std::string special_members(std::string_view name, const std::optional<text::SpecialToken>& token) {
  return fmt::format(R"("{0}_token":{1},"{0}_token_id":{2})", name, token ? json_string(token->text) : "null",
                     token ? std::to_string(token->id) : "null");
}

std::vector<model::Token> tokens_of(const Field& body, const ServedModel& model) {
  refuse_unsupported(body);
  const bool chat = body["messages"].present();
  if (chat == body["prompt"].present()) throw ApiError(400, "give either prompt or messages", "prompt");
  const text::Tokenizer& tokenizer = model.tokenizer_for(chat ? "messages" : "prompt");
  const std::string text =
      chat ? render_conversation(body, model).prompt : std::string(*body["prompt"].text());
  auto tokens = tokenizer.encode(text, read_add_special(chat ? Api::kChat : Api::kCompletions, body));
  if (std::ssize(tokens) > kMaxSubmittedTokens) {
    body[chat ? "messages" : "prompt"].refuse(
        fmt::format("has {} tokens, over the limit of {}", tokens.size(), kMaxSubmittedTokens));
  }
  return tokens;
}

}  // namespace

std::string input_tokens_json(const Field& body, const ServedModel& model) {
  return fmt::format(R"({{"input_tokens":{}}})", tokens_of(body, model).size());
}

std::string tokenize_json(const Field& body, const ServedModel& model) {
  const std::vector<model::Token> tokens = tokens_of(body, model);
  return fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})", tokens.size(),
                     model.context_length, fmt::join(tokens, ","));
}

std::string detokenize_json(const Field& body, const ServedModel& model) {
  const text::Tokenizer& tokenizer = model.tokenizer_for("tokens");
  const auto tokens = body["tokens"].required().tokens(std::max(model.vocab, tokenizer.vocabulary_size()),
                                                       kMaxSubmittedTokens);
  return fmt::format(R"({{"prompt":{}}})", json_string(tokenizer.decode(tokens, text::SkipSpecial::kNo)));
}

std::string tokenizer_info_json(const ServedModel& model) {
  if (!model.tokenizer) throw ApiError(404, "the model has no tokenizer.json");
  return fmt::format(R"({{{},{},"vocab_size":{},"max_model_len":{},"chat_template":{}}})",
                     special_members("bos", model.tokenizer->bos()),
                     special_members("eos", model.tokenizer->eos()), model.tokenizer->vocabulary_size(),
                     model.context_length,
                     model.chat_template ? json_string(model.chat_template->source()) : "null");
}

}  // namespace lorafleet::gateway
