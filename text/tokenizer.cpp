// Runs a text through the tokenizer's stages.
#include "text/tokenizer.h"

#include "base/strings/utf8.h"
#include "text/detokenizer.h"
#include "text/pipeline/pipeline.h"

namespace lorafleet::text {

Tokenizer Tokenizer::load(const Files& files, const Tokenizer* base) {
  const JsonNode file = files.json("tokenizer.json");
  const auto pipeline = std::make_shared<Pipeline>(file, TokenizerConfig::load(files));
  constexpr size_t kTablesPerToken = 4;
  pipeline->own_bytes = kTablesPerToken * kBytesPerEntry * pipeline->tokens.size();
  if (base != nullptr) {
    pipeline->own_bytes = pipeline->model.share_with(base->pipeline_->model) +
                          kBytesPerEntry * pipeline->tokens.share_with(base->pipeline_->tokens);
  }
  return Tokenizer(pipeline);
}

size_t Tokenizer::own_bytes() const { return pipeline_->own_bytes; }

Tokenizer Tokenizer::load(const std::filesystem::path& folder) { return load(Files(folder)); }

std::vector<int32_t> Tokenizer::encode(std::string_view text, AddSpecial add_special) const {
  require_utf8(text, "the text");
  const Pipeline& stages = *pipeline_;
  std::vector<int32_t> ids;
  if (add_special == AddSpecial::kYes) ids = stages.frame.before;

  Bpe::Scratch scratch;
  const WordSink encode_word = [&](Word word) { stages.model.encode(word.text, scratch, ids); };
  stages.raw_finder.split(text, ids, [&](std::string_view raw) {
    const std::string normalized = stages.normalizer.normalize(raw);
    stages.normalized_finder.split(normalized, ids, [&](std::string_view plain) {
      const bool opens_input = raw.data() == text.data() && plain.data() == normalized.data();
      stages.pre_tokenizer.split({plain, opens_input}, encode_word);
    });
  });

  if (add_special == AddSpecial::kYes)
    ids.insert(ids.end(), stages.frame.after.begin(), stages.frame.after.end());
  return ids;
}

std::vector<int32_t> Tokenizer::encode_pair(std::string_view first, std::string_view second) const {
  const Frame& frame = pipeline_->frame;
  std::vector<int32_t> ids = frame.before;
  for (const auto& part :
       {encode(first, AddSpecial::kNo), frame.between, encode(second, AddSpecial::kNo), frame.after})
    ids.insert(ids.end(), part.begin(), part.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids, SkipSpecial skip_special) const {
  Detokenizer stream(*this, skip_special);
  std::string text;
  for (const int32_t id : ids) text += stream.push(id);
  return text += stream.finish();
}

std::string_view Tokenizer::token_bytes(int32_t id) const {
  const Pipeline::Token* token = pipeline_->token(id);
  return token == nullptr ? std::string_view() : token->decoded.bytes;
}

std::string Tokenizer::token_text(int32_t id) const { return repair_utf8(token_bytes(id)); }

std::optional<int32_t> Tokenizer::token_id(std::string_view spelling) const {
  return pipeline_->find(spelling);
}

bool Tokenizer::is_special(int32_t id) const {
  const Pipeline::Token* token = pipeline_->token(id);
  return token != nullptr && token->special;
}

int32_t Tokenizer::vocabulary_size() const { return pipeline_->tokens.size(); }
const std::optional<SpecialToken>& Tokenizer::bos() const { return pipeline_->bos; }
const std::optional<SpecialToken>& Tokenizer::eos() const { return pipeline_->eos; }

// It compares by meaning, since saving a tokenizer again rewrites its files.
bool Tokenizer::works_like(const Tokenizer& other, std::optional<int32_t> except) const {
  const Pipeline& ours = *pipeline_;
  const Pipeline& theirs = *other.pipeline_;
  const bool same_class = !ours.own_splitting.empty() && ours.own_splitting == theirs.own_splitting;
  if ((!same_class && ours.splitting != theirs.splitting) || !ours.model.merges_like(theirs.model))
    return false;
  const auto agree_on = [&](const std::string& probe) {
    const std::vector<int32_t> ids = encode(probe, AddSpecial::kYes);
    return ids == other.encode(probe, AddSpecial::kYes) &&
           decode(ids, SkipSpecial::kYes) == other.decode(ids, SkipSpecial::kYes);
  };
  const auto is_added = [](const Pipeline& pipeline, int32_t id) {
    return id < pipeline.tokens.size() && pipeline.tokens[id].added;
  };
  for (int32_t id = 0; id < std::max(vocabulary_size(), other.vocabulary_size()); ++id) {
    if (id == except) continue;
    if (token_bytes(id) != other.token_bytes(id) || is_special(id) != other.is_special(id)) return false;
    if (!is_added(ours, id) && !is_added(theirs, id)) continue;
    // Shows whether it is cut out whole, inside a word too, and what becomes of the spaces around it.
    const std::string token = token_text(id);
    if (!agree_on("a " + token + " b" + token + "c")) return false;
  }
  // The frame, the start of a decoded text, and characters that have no token.
  return agree_on(" A \U0010FFFD\U0010FFFC b\n");
}

}  // namespace lorafleet::text
