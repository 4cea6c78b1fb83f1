// Tokenizes, truncates and checks prompts.
#include "gateway/request/prompts.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/api/json_text.h"
#include "gateway/request/images.h"
#include "text/detokenizer.h"

namespace lorafleet::gateway {
namespace {

class PromptReader {
 public:
  PromptReader(Api api, const Field& body, const ServedModel& model)
      : model_(model), add_special_(read_add_special(api, body)), echo_(body["echo"].flag().value_or(false)) {
    const Field truncate = body["truncate_prompt_tokens"];
    keep_ = truncate.integer(-1, model.context_length);
    if (keep_ == 0) truncate.expected("-1 or at least 1");
    if (keep_ == -1) {
      keep_ = model.context_length - max_tokens_field(body).integer(0, model.context_length - 1).value_or(1);
    }
    const std::string_view side = body["truncation_side"].text().value_or("left");
    if (side != "left" && side != "right") body["truncation_side"].expected(R"("left" or "right")");
    keep_start_ = side == "right";
  }

  Prompt read(const Field& field, const std::string& prefix) const {
    if (field.is_string() && !prefix.empty()) return from_text(prefix + std::string(*field.text()), field);
    if (field.is_string()) return from_text(*field.text(), field);
    if (!field.is_list()) field.expected("a string or a list of token ids");
    return finish({.tokens = field.tokens(model_.vocab)}, field);
  }

  Prompt from_text(std::string_view text, const Field& field,
                   std::optional<std::string_view> second = {}) const {
    const text::Tokenizer& tokenizer = model_.tokenizer_for(field.name());
    // Spares the seconds that megabytes would take to tokenize.
    if (!keep_ &&
        text.size() + second.value_or("").size() > model_.longest_token_bytes * model_.context_length) {
      refuse_length(model_, field.name(), fmt::format("{} has {} bytes of text", field.name(), text.size()));
    }
    Prompt prompt{
        .tokens = second ? tokenizer.encode_pair(text, *second) : tokenizer.encode(text, add_special_),
        .echo = std::string(echo_ ? text : "")};
    const auto unknown =
        std::ranges::find_if(prompt.tokens, [&](model::Token id) { return id >= model_.vocab; });
    if (unknown != prompt.tokens.end()) {
      field.refuse(fmt::format("holds the token {} ({}), which is outside the model's vocabulary of {}",
                               *unknown, json_string(tokenizer.token_text(*unknown)), model_.vocab));
    }
    return finish(std::move(prompt), field);
  }

 private:
  Prompt finish(Prompt prompt, const Field& field) const {
    std::vector<model::Token>& tokens = prompt.tokens;
    if (keep_ && std::ssize(tokens) > *keep_) {
      const auto first = keep_start_ ? tokens.begin() : tokens.end() - *keep_;
      prompt = {.tokens = std::vector(first, first + *keep_)};
    }
    if (tokens.empty()) field.refuse("is empty: the model needs at least one token");
    if (std::ssize(tokens) > model_.context_length) {
      refuse_length(model_, field.name(), fmt::format("{} has {} tokens", field.name(), tokens.size()));
    }
    if (echo_ && prompt.echo.empty() && model_.tokenizer) {
      prompt.echo = model_.tokenizer->decode(tokens, text::SkipSpecial::kNo);
    }
    return prompt;
  }

  const ServedModel& model_;
  text::AddSpecial add_special_;
  bool echo_;
  std::optional<int> keep_;  // How many tokens truncation leaves.
  bool keep_start_ = false;
};

}  // namespace

std::vector<Prompt> read_prompts(const Field& field, const Field& body, const ServedModel& model,
                                 const std::string& prefix) {
  const PromptReader reader(Api::kCompletions, body, model);
  field.required();
  const bool several =
      field.is_list() && field.size(SIZE_MAX) > 0 && (field.item(0).is_string() || field.item(0).is_list());
  if (!several) return {reader.read(field, prefix)};
  std::vector<Prompt> prompts(field.size(kMaxChoices));
  int64_t tokens = 0;
  for (size_t i = 0; i < prompts.size(); ++i) {
    prompts[i] = reader.read(field.item(i), prefix);
    tokens += std::ssize(prompts[i].tokens);
    if (tokens > kMaxSubmittedTokens)
      field.refuse(fmt::format("has more tokens than the limit of {}", kMaxSubmittedTokens));
  }
  return prompts;
}

Prompt pair_prompt(const Field& first, const Field& second, const Field& body, const ServedModel& model) {
  return PromptReader(Api::kCompletions, body, model)
      .from_text(*first.required().text(), second, second.required().text());
}

Prompt chat_prompt(Conversation conversation, const Field& body, const ServedModel& model) {
  Prompt prompt = PromptReader(Api::kChat, body, model).from_text(conversation.prompt, body["messages"]);
  prompt.images = std::move(conversation.images);
  place_images(prompt.images, prompt.tokens, model);
  return prompt;
}

text::AddSpecial read_add_special(Api api, const Field& body) {
  const bool add = body["add_special_tokens"].flag().value_or(api == Api::kCompletions);
  return add ? text::AddSpecial::kYes : text::AddSpecial::kNo;
}

std::vector<int> token_offsets(const Prompt& prompt, const ServedModel& model) {
  std::vector<int> offsets(prompt.tokens.size());
  if (!model.tokenizer) return offsets;
  text::Detokenizer detokenizer(*model.tokenizer, text::SkipSpecial::kNo);
  std::string_view rest = prompt.echo;
  int offset = 0;
  for (size_t i = 0; i < offsets.size(); ++i) {
    offsets[i] = offset;
    std::string piece = detokenizer.push(prompt.tokens[i]);
    // The tokenizer adds special tokens and leading spaces that the client's text lacks.
    if (!rest.starts_with(piece) && model.tokenizer->is_special(prompt.tokens[i])) continue;
    if (!rest.starts_with(piece) && piece.starts_with(' ')) piece.erase(0, 1);
    const size_t length = std::min(piece.size(), rest.size());
    offset += count_characters(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return offsets;
}

}  // namespace lorafleet::gateway
