// Byte-pair merging: joins neighbouring tokens, best pair first, in O(n log n).
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <vector>

#include "text/json_file.h"
#include "text/pipeline/vocabulary.h"

namespace lorafleet::text {

class Merges {
 public:
  // Buffers that one thread reuses from word to word.
  struct Scratch {
    struct Symbol {
      int32_t id;  // -1 once it is merged into its left neighbour.
      int32_t previous;
      int32_t next;
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;  // A min-heap of priority << 32 | position.
  };

  // `list` holds "left right" strings or [left, right] pairs, best first.
  Merges(const JsonNode& list, const Vocabulary& vocabulary);

  // Appends to `ids` what the tokens of `word` merge into.
  void apply(std::span<const int32_t> word, Scratch& scratch, std::vector<int32_t>& ids) const;
  size_t bytes() const { return rules_.size() * sizeof(Rule); }
  bool operator==(const Merges& other) const { return rules_ == other.rules_; }

 private:
  struct Rule {
    int32_t left = -1;  // -1 marks an empty place in the table.
    int32_t right = -1;
    uint32_t priority = 0;
    int32_t result = -1;
    bool operator==(const Rule&) const = default;
  };
  struct Ends {
    uint8_t first = 0;
    uint8_t last = 0;
  };

  size_t place_of(int32_t left, int32_t right) const;
  // A tokenizer that shares these merges may have more tokens, which are in no rule.
  Ends ends_of(int32_t id) const { return id < std::ssize(ends_) ? ends_[id] : Ends{}; }
  size_t seam(int32_t left, int32_t right) const { return ends_of(left).last << 8 | ends_of(right).first; }
  void merge_run(std::span<const int32_t> run, Scratch& scratch, std::vector<int32_t>& ids) const;

  std::vector<Rule> rules_;  // Open addressing; a power of two in size, and at most half full.
  std::vector<Ends> ends_;   // The outer bytes of each token's spelling.
  // The pairs of bytes that some rule joins. A word can be cut at any other pair, which keeps the heap small
  // for SentencePiece, where a whole text is one word.
  std::bitset<1 << 16> joinable_;
};

}  // namespace lorafleet::text
