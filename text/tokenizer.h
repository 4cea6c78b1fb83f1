// Text to token ids and back, as the `tokenizers` library does it for a model folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::text {

class Files;

// Whether encode() adds the model's own frame, such as a leading BOS. Special tokens that are spelled out in
// the text are recognized either way.
enum class AddSpecial { kNo, kYes };
enum class SkipSpecial { kNo, kYes };

struct SpecialToken {
  std::string text;
  int32_t id = 0;
};

// Immutable once loaded: any thread may call any method, and copies share their tables.
class Tokenizer {
 public:
  // Reads tokenizer.json and, where they exist, tokenizer_config.json, special_tokens_map.json and
  // config.json. Throws InputError naming whatever is missing, malformed or not supported.
  // With a `base`, which was loaded without one, it keeps only what differs from that.
  static Tokenizer load(const Files& files, const Tokenizer* base = nullptr);
  static Tokenizer load(const std::filesystem::path& folder);

  size_t own_bytes() const;  // About what it does not share with a base.

  // Throws InputError if `text` is not UTF-8.
  std::vector<int32_t> encode(std::string_view text, AddSpecial add_special) const;

  // Two texts in the frame that the model has for a pair.
  std::vector<int32_t> encode_pair(std::string_view first, std::string_view second) const;

  // Always valid UTF-8: bytes that form no character become U+FFFD. An id without a token yields nothing,
  // since models pad their embeddings past the vocabulary.
  std::string decode(std::span<const int32_t> ids, SkipSpecial skip_special) const;

  // The bytes that a token adds in the middle of a text, leading space included. They may be part of a
  // character. Empty for an id without a token.
  std::string_view token_bytes(int32_t id) const;
  // token_bytes() as valid UTF-8.
  std::string token_text(int32_t id) const;
  // The id of a token as tokenizer.json spells it, such as "<|im_end|>".
  std::optional<int32_t> token_id(std::string_view spelling) const;
  bool is_special(int32_t id) const;

  // One more than the largest id, added tokens included.
  int32_t vocabulary_size() const;
  const std::optional<SpecialToken>& bos() const;
  const std::optional<SpecialToken>& eos() const;

  // Whether both give the same ids and the same text, the token `except` aside.
  bool works_like(const Tokenizer& other, std::optional<int32_t> except) const;

 private:
  friend class Detokenizer;
  struct Pipeline;

  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace lorafleet::text
