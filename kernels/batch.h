// One step as a back end sees it: slot changes, rows and LoRA segments, all in host memory.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "model/sampling.h"

namespace lorafleet::kernels {

class ResidentAdapter;

// A slot is a running request's place on the device: its tokens by position, its page table and its sampling.
// Opening one replaces whatever it held.
struct SlotOpening {
  int slot = 0;
  std::vector<model::Token> tokens;  // The prompt, then any tokens generated before a resume.
  int prompt_length = 0;
  bool long_rope = false;  // All its positions rotate by Rope::long_frequencies.
  model::Sampling sampling;
};

// In one cache group, the slot's positions from index × page_tokens now lie in `page`.
struct PageChange {
  int slot = 0;
  int index = 0;
  int page = 0;
  int group = 0;
};

// It is made before the step's rows run.
struct PageCopy {
  int from = 0;
  int to = 0;
};

// The slot holds these from `position` on. They lie behind those of an opening in the same step.
struct TokenChange {
  int slot = 0;
  int position = 0;
  std::vector<model::Token> tokens;
};

// Consecutive positions of one slot: a prefill chunk, or one decode row and its draft. A slot has one run a
// step, unless `sees_until` cuts that into several.
struct Run {
  int slot = 0;
  int position = 0;
  int rows = 0;
  int sees_until = 0;  // If set, its rows also see the later positions before this one.
};

// Time, row and column: see Rope::axes.
using Coordinates = std::array<int, 3>;

// Rows that stand for a part of an image. The decoder reads this, and no back end does.
struct ImageRows {
  int first_row = 0;
  int rows = 0;
  std::shared_ptr<const float> features;  // [rows, VisionSpec::levels, hidden]
};

struct WeightedAdapter {
  const ResidentAdapter* adapter = nullptr;
  float strength = 1;
};

// Consecutive rows that share their adapters: none for the base, several for a stack.
struct Segment {
  int first_row = 0;
  int rows = 0;
  std::vector<WeightedAdapter> adapters;
};

enum class LogitUse : uint8_t {
  kSample,  // Draw the slot's token at position + 1, and store it there.
  kVerify,  // Draw it, but leave the slot as it is: the next rows read the draft that it holds.
  kScore,   // Report the token that the slot already holds at position + 1.
};

// A row that goes on through the head.
struct LogitRow {
  int row = 0;
  int slot = 0;
  int position = 0;
  LogitUse use = LogitUse::kSample;
};

// Token t may be drawn if bit t % 32 of word t / 32 is set. An empty mask bars nothing. It overrules
// min_tokens, and has no part in log-probabilities.
using TokenMask = std::span<const uint32_t>;

struct Batch {
  std::vector<SlotOpening> openings;
  std::vector<PageChange> page_changes;
  int rows = 0;                         // At least one.
  std::vector<Run> runs;                // Their rows, in order, are the step's rows.
  std::vector<Segment> segments;        // Cover the step's rows, in order.
  std::vector<LogitRow> logit_rows;     // Ascending; may be empty.
  std::vector<Segment> logit_segments;  // Cover the logit rows, in order.
  // If set, the sampler calls it once for a mask a logit row. It may block until the step before has ended.
  std::function<std::vector<TokenMask>()> masks;
  std::vector<PageCopy> page_copies;
  std::vector<TokenChange> token_changes;
  std::vector<Coordinates> coordinates;  // One a row; or none, and then each is its row's position.
  std::vector<ImageRows> images;
};

}  // namespace lorafleet::kernels
