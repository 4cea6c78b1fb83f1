// The BPE model: spells a word as single characters, then merges them.
#include "text/pipeline/bpe.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings/utf8.h"

namespace lorafleet::text {
namespace {

void refuse_other_models(const JsonNode& model) {
  // Early files, GPT-2's among them, give no type.
  if (model["type"].string_or("BPE") != "BPE") model["type"].refuse("tokenizer model");
  if (!model.has("merges") || !model.has("vocab"))
    model.fail("has no vocab and merges: only BPE is supported");
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].string_or("").empty()) model[affix].refuse(affix);
  }
  const JsonNode dropout = model["dropout"];
  if (dropout.present() && dropout.number() != 0)
    dropout.fail(fmt::format("{} is not supported", dropout.number()));
}

Vocabulary read_vocabulary(const JsonNode& model) {
  refuse_other_models(model);
  Vocabulary vocabulary;
  for (const JsonNode& entry : model["vocab"].members()) vocabulary.add(entry.key(), entry.index());
  return vocabulary;
}

}  // namespace

Bpe::Bpe(const JsonNode& model)
    : vocabulary_(read_vocabulary(model)),
      merges_(std::make_shared<const Merges>(model["merges"], vocabulary_)),
      unknown_(model["unk_token"].string_or("")),
      fuse_unknown_(model["fuse_unk"].flag_or(false)),
      ignore_merges_(model["ignore_merges"].flag_or(false)) {
  for (char32_t character = 0; character < low_characters_.size(); ++character) {
    std::string spelling;
    append_utf8(spelling, character);
    low_characters_[character] = vocabulary_.find(spelling);
  }
  if (!model["byte_fallback"].flag_or(false)) return;
  for (int byte = 0; byte < 256; ++byte)
    byte_tokens_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
}

size_t Bpe::share_with(const Bpe& base) {
  if (*merges_ == *base.merges_) merges_ = base.merges_;
  return kBytesPerEntry * vocabulary_.share_with(base.vocabulary_) +
         (merges_ == base.merges_ ? 0 : merges_->bytes());
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  if (ignore_merges_) {
    if (const std::optional<int32_t> id = vocabulary_.find(word)) return ids.push_back(*id);
  }
  scratch.characters.clear();
  spell(word, scratch.characters);
  merges_->apply(scratch.characters, scratch.merging, ids);
}

void Bpe::spell(std::string_view word, std::vector<int32_t>& ids) const {
  bool unknown_waits = false;
  for (size_t end = 0; end < word.size();) {
    const size_t begin = end;
    const char32_t code = next_character(word, end);
    const std::string_view character = word.substr(begin, end - begin);
    const std::optional<int32_t> id =
        code < low_characters_.size() ? low_characters_[code] : vocabulary_.find(character);
    if (id) {
      if (unknown_waits) ids.push_back(unknown_id());
      unknown_waits = false;
      ids.push_back(*id);
    } else if (!spell_as_bytes(character, ids) && !unknown_.empty()) {
      if (unknown_waits && !fuse_unknown_) ids.push_back(unknown_id());
      unknown_waits = true;
    }
  }
  if (unknown_waits) ids.push_back(unknown_id());
}

bool Bpe::spell_as_bytes(std::string_view character, std::vector<int32_t>& ids) const {
  const auto token = [&](char byte) { return byte_tokens_[static_cast<unsigned char>(byte)]; };
  if (!std::ranges::all_of(character, [&](char byte) { return token(byte).has_value(); })) return false;
  for (const char byte : character) ids.push_back(*token(byte));
  return true;
}

// Byte-level files may name an unk_token that they lack and never need, so this is not checked at load.
int32_t Bpe::unknown_id() const {
  if (const std::optional<int32_t> id = vocabulary_.find(unknown_)) return *id;
  throw InputError(
      fmt::format("the text needs the unk_token '{}', which is not in the vocabulary", unknown_));
}

}  // namespace lorafleet::text
