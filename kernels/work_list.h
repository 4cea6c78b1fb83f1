// Cuts a step into the units of work that GPU blocks take. Plain host code, planned once for all layers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/batch.h"
#include "kernels/extras.h"
#include "kernels/operations.h"
#include "kernels/tuning.h"
#include "model/sharding.h"

namespace lorafleet::kernels {

// Kernels come in two forms. Narrow ones stream weights or keys past a few rows; wide ones reuse them over
// many.
enum class Forms : uint8_t { kNarrowOnly, kNarrowAndWide };

// Steps of up to this many rows are bound by memory: they use narrow kernels alone, and replay a graph.
inline constexpr int kMaxGraphRows = 256;

// The row count that a step is launched with: at least `rows`, at most `max_rows`, and one of few values.
int row_bucket(int rows, int max_rows);

// ---- LoRA

inline constexpr int kNarrowRows = 16;  // The most rows of a unit.
inline constexpr int kWideRows = 128;
inline constexpr int kNarrowGroups = 2;  // The most rank groups of a shrink unit.
inline constexpr int kWideGroups = 8;

// A resident adapter as planning sees it.
class TabledAdapter : public ResidentAdapter {
 public:
  const void* table = nullptr;                       // On the device.
  std::array<int, model::kModuleCount> groups = {};  // Of each module, the most in any layer.
};

inline int groups_in(const WeightedAdapter& weighted, model::Module module) {
  return static_cast<const TabledAdapter*>(weighted.adapter)->groups[static_cast<int>(module)];
}

// One adapter of one segment. Its shrink leaves `rows` sums of 8 ranks for each group and part.
struct LoraTerm {
  const void* table = nullptr;
  float strength = 0;
  int first_sum = 0;
  int first_row = 0;
  int rows = 0;
};

// A part is one module of a linear layer. Shrink: groups [first, first + count) of `term`. Expand: strips
// [first, first + count) of the sum over `term` and the `more_terms` that follow it in the plan's terms.
struct alignas(16) LoraUnit {
  LoraTerm term;
  int first_row = 0;
  int16_t rows = 0;
  int16_t part = 0;
  int first = 0;
  int count = 0;
  int term_index = 0;
  int more_terms = 0;
};

// Narrow units, then wide ones.
template <class Unit>
struct UnitList {
  std::vector<Unit> units;
  int narrow = 0;

  int wide() const { return static_cast<int>(units.size()) - narrow; }
};

struct LoraPlan {
  std::vector<LoraTerm> terms;
  UnitList<LoraUnit> shrink;
  UnitList<LoraUnit> expand;
  int sums = 0;
  std::vector<uint8_t> row_parts;  // [rows]: bit p is set if the expand writes part p of the row's delta.
  // With WideExpand::kFused, the rows that no wide unit finishes.
  std::vector<int> unfused_rows;
};

enum class WideExpand : uint8_t {
  kToDelta,
  kFused,  // A wide unit takes all parts, and applies the epilogue itself.
};

struct LoraPlanning {
  Forms forms = Forms::kNarrowOnly;
  WideExpand wide_expand = WideExpand::kToDelta;
  int expand_units = 1;  // The narrow expand is cut into about this many units of equal bytes.
  model::TpRank tp_rank;
  int wide_rows = Tuning().wide_lora_rows;
};

// Every adapter of `segments` must be a TabledAdapter.
LoraPlan plan_lora(const model::ModelSpec& spec, model::Linear linear, std::span<const Segment> segments,
                   const LoraPlanning& planning);

// For kernels that take a row at a time: its adapters that change any of `modules`. They leave no sums.
struct RowTerms {
  std::vector<LoraTerm> terms;
  std::vector<TermRange> rows;
};

RowTerms plan_row_terms(std::span<const Segment> segments, std::span<const model::Module> modules);

// ---- Attention

inline constexpr int kNarrowQueries = 16;  // The most queries of a unit.
inline constexpr int kWideQueries = 64;
inline constexpr int kWidePartials = kWideQueries / kNarrowQueries;  // A wide split takes so many.

// Some of a run's queries, for any one KV head. Query q is head q % group of the run's row q / group, where a
// group is the heads that share a KV head. Units that split the same queries' keys have adjacent partials.
struct alignas(16) AttentionUnit {
  int first_row = 0;  // Of the run, as are slot and position.
  int slot = 0;
  int position = 0;
  int first_query = 0;
  int queries = 0;
  int16_t split = 0;
  int16_t splits = 1;
  int first_partial = 0;
  int sees_until = 0;
};

// Splits keys so that each form has about `target_units`; no more than that many of each hold partials. Each
// form's longest units come first.
UnitList<AttentionUnit> plan_attention(std::span<const Run> runs, int group, Forms forms, int target_units,
                                       const Tuning& tuning = {});
// How many fewer keys wide units would read than narrow ones, for one KV head.
int64_t reads_saved_by_wide_units(std::span<const Run> runs, int group);

// The most narrow units that plan_attention makes of so many rows.
int max_attention_units(int rows, int group, int narrow_units);

}  // namespace lorafleet::kernels
