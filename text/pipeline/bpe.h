// The BPE model: turns one word into token ids.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/json_file.h"
#include "text/pipeline/merges.h"
#include "text/pipeline/vocabulary.h"

namespace lorafleet::text {

class Bpe {
 public:
  // Buffers that one thread reuses from word to word.
  struct Scratch {
    std::vector<int32_t> characters;
    Merges::Scratch merging;
  };

  explicit Bpe(const JsonNode& model);

  void encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }
  bool merges_like(const Bpe& other) const {
    return *merges_ == *other.merges_ && ignore_merges_ == other.ignore_merges_;
  }
  // Keeps only what differs from `base`, and returns about how many bytes that is.
  size_t share_with(const Bpe& base);

 private:
  void spell(std::string_view word, std::vector<int32_t>& ids) const;
  bool spell_as_bytes(std::string_view character, std::vector<int32_t>& ids) const;
  int32_t unknown_id() const;

  Vocabulary vocabulary_;
  std::shared_ptr<const Merges> merges_;
  std::array<std::optional<int32_t>, 0x180> low_characters_;  // By code point; covers the byte alphabet.
  std::array<std::optional<int32_t>, 256> byte_tokens_;  // <0x00> to <0xFF>; unset without byte fallback.
  std::string unknown_;                                  // If empty, unknown characters are dropped.
  bool fuse_unknown_;
  bool ignore_merges_;  // A word that is a token is taken whole.
};

}  // namespace lorafleet::text
