// Puts a tokenizer's stages together, and gives ids to its added tokens.
#include "text/pipeline/pipeline.h"

#include <fmt/core.h>

namespace lorafleet::text {
namespace {

// tokenizer.json's tokens, then tokenizer_config.json's, whose flags win, then special tokens that both lack.
std::vector<AddedToken> gather_added_tokens(const JsonNode& file, const TokenizerConfig& config) {
  std::vector<AddedToken> tokens;
  Vocabulary places;
  const auto put = [&](const AddedToken& token) {
    if (const std::optional<int32_t> place = places.find(token.content)) {
      const bool special = tokens[*place].special || token.special;
      tokens[*place] = token;
      tokens[*place].special = special;
    } else if (!token.content.empty()) {
      places.add(token.content, places.size());
      tokens.push_back(token);
    }
  };
  for (const JsonNode& node : file["added_tokens"].elements()) put(AddedToken::parse(node));
  for (const AddedToken& token : config.added) put(token);
  for (const AddedToken& token : config.special) {
    if (!places.find(token.content)) put(token);
  }
  return tokens;
}

std::string settings_of(const JsonNode& stage, std::string_view list_key) {
  std::string settings;
  for (const JsonNode& step : flatten_sequence(stage, list_key)) {
    for (const JsonNode& setting : step.members()) {
      // Older files lack use_regex, which is true by default.
      if (setting.key() == "trim_offsets" || (setting.key() == "use_regex" && setting.flag_or(true)))
        continue;
      settings += fmt::format("{}={};", setting.key(), setting.scalar_text());
      if (!setting.is_object()) continue;
      for (const JsonNode& part : setting.members())
        settings += fmt::format("{}={};", part.key(), part.scalar_text());
    }
  }
  return settings;
}

}  // namespace

Tokenizer::Pipeline::Pipeline(const JsonNode& file, const TokenizerConfig& config)
    : model(file["model"]),
      normalizer(file["normalizer"]),
      pre_tokenizer(file["pre_tokenizer"]),
      splitting(settings_of(file["normalizer"], "normalizers") +
                settings_of(file["pre_tokenizer"], "pretokenizers")),
      own_splitting(config.own_splitting),
      frame(Frame::parse(file["post_processor"])),
      decoder(file["decoder"]) {
  for (int32_t id = 0; id < model.vocabulary().size(); ++id)
    set_token(id, {.spelling = model.vocabulary().spelling(id)});
  for (const AddedToken& token : gather_added_tokens(file, config)) add_token(token);
  for (const auto& ids : {frame.before, frame.after}) {
    for (const int32_t id : ids) {
      if (token(id) == nullptr)
        file["post_processor"].fail(fmt::format("adds the id {}, which no token has", id));
    }
  }
  bos = token_with_role(config, "bos_token");
  eos = token_with_role(config, "eos_token");
}

// Like `tokenizers`, this gives a new token the next id, whatever id the file states.
void Tokenizer::Pipeline::add_token(AddedToken token) {
  const int32_t id = find(token.content).value_or(tokens.size());
  added.set(token.content, id);
  if (token.normalized) token.content = normalizer.normalize(token.content);
  set_token(id, {.spelling = token.content, .special = token.special, .added = true});
  (token.normalized ? normalized_finder : raw_finder).add(token, id);
}

void Tokenizer::Pipeline::set_token(int32_t id, Token token) {
  token.decoded = decoder.decode(token.spelling, Decoder::Place::kLater);
  tokens.set(id, std::move(token));
}

std::optional<SpecialToken> Tokenizer::Pipeline::token_with_role(const TokenizerConfig& config,
                                                                 const std::string& role) const {
  const auto entry = config.roles.find(role);
  if (entry == config.roles.end()) return std::nullopt;
  const std::optional<int32_t> id = find(entry->second);
  return id ? std::optional(SpecialToken{entry->second, *id}) : std::nullopt;
}

std::optional<int32_t> Tokenizer::Pipeline::find(std::string_view spelling) const {
  const std::optional<int32_t> id = added.find(spelling);
  return id ? id : model.vocabulary().find(spelling);
}

const Tokenizer::Pipeline::Token* Tokenizer::Pipeline::token(int32_t id) const {
  return id >= 0 && id < tokens.size() && !tokens[id].spelling.empty() ? &tokens[id] : nullptr;
}

}  // namespace lorafleet::text
