// Plans the units of the LoRA and attention kernels.
#include "kernels/work_list.h"

#include <algorithm>

#include "model/pages.h"

namespace lorafleet::kernels {
namespace {

// A smaller expand unit would spend longer on finding its data than on reading it.
constexpr int kMinExpandTiles = 8;

constexpr int divide_up(int64_t a, int64_t b) { return static_cast<int>((a + b - 1) / b); }

template <class Unit>
UnitList<Unit> join(std::vector<Unit> narrow, const std::vector<Unit>& wide) {
  const int narrow_count = static_cast<int>(narrow.size());
  narrow.insert(narrow.end(), wide.begin(), wide.end());
  return {std::move(narrow), narrow_count};
}

class LoraPlanner {
 public:
  LoraPlanner(const model::ModelSpec& spec, model::Linear linear, const LoraPlanning& planning)
      : spec_(spec), modules_(model::modules_of(spec, linear)), planning_(planning) {}

  void add(const Segment& segment) {
    const bool wide = planning_.forms == Forms::kNarrowAndWide && segment.rows >= planning_.wide_rows;
    const int first_term = static_cast<int>(plan_.terms.size());
    for (const WeightedAdapter& adapter : segment.adapters) add_term(segment, adapter, wide);
    const int terms = static_cast<int>(plan_.terms.size()) - first_term;

    const bool fusing = planning_.wide_expand == WideExpand::kFused;
    const bool fused = fusing && wide && terms > 0;
    uint8_t parts = 0;
    for (int part = 0; part < std::ssize(modules_) && terms > 0; ++part) {
      int groups = 0;
      for (const WeightedAdapter& adapter : segment.adapters) groups += groups_in(adapter, modules_[part]);
      if (fused ? part > 0 : groups == 0) continue;
      if (!fused) parts |= 1 << part;
      for_each_chunk(segment, wide, [&](LoraUnit unit) {
        unit.term = plan_.terms[first_term];
        unit.term_index = first_term;
        unit.more_terms = terms - 1;
        unit.part = static_cast<int16_t>(part);
        unit.count = model::strips_of(outputs_of(modules_[part]));
        wide ? wide_expands_.push_back(unit) : narrow_expands_.push_back({unit, groups});
      });
    }
    plan_.row_parts.insert(plan_.row_parts.end(), segment.rows, parts);
    if (!fusing || fused) return;
    for (int row = 0; row < segment.rows; ++row) plan_.unfused_rows.push_back(segment.first_row + row);
  }

  LoraPlan finish() {
    plan_.shrink = join(std::move(narrow_shrinks_), wide_shrinks_);
    plan_.expand = join(cut_narrow_expands(), wide_expands_);
    return std::move(plan_);
  }

 private:
  // All the strips of a part.
  struct WholeExpand {
    LoraUnit unit;
    int groups = 0;
  };

  int64_t outputs_of(model::Module module) const {
    return is_row_parallel(module) ? lora_window(spec_.hidden, planning_.tp_rank).size
                                   : rank_shape_of(spec_, module, planning_.tp_rank).out;
  }

  template <class Visit>
  static void for_each_chunk(const Segment& segment, bool wide, Visit visit) {
    const int most = wide ? kWideRows : kNarrowRows;
    for (int row = 0; row < segment.rows; row += most) {
      visit(LoraUnit{.first_row = segment.first_row + row,
                     .rows = static_cast<int16_t>(std::min(most, segment.rows - row))});
    }
  }

  void add_term(const Segment& segment, const WeightedAdapter& adapter, bool wide) {
    int most_groups = 0;
    for (const model::Module module : modules_)
      most_groups = std::max(most_groups, groups_in(adapter, module));
    if (most_groups == 0) return;
    const LoraTerm term = {.table = static_cast<const TabledAdapter*>(adapter.adapter)->table,
                           .strength = adapter.strength,
                           .first_sum = plan_.sums,
                           .first_row = segment.first_row,
                           .rows = segment.rows};
    plan_.terms.push_back(term);
    plan_.sums += most_groups * static_cast<int>(modules_.size()) * segment.rows;

    // Units that read the same rows are neighbours, so that they meet in the cache.
    const int step = wide ? kWideGroups : kNarrowGroups;
    for_each_chunk(segment, wide, [&](LoraUnit unit) {
      unit.term = term;
      for (int part = 0; part < std::ssize(modules_); ++part) {
        unit.part = static_cast<int16_t>(part);
        const int groups = groups_in(adapter, modules_[part]);
        for (unit.first = 0; unit.first < groups; unit.first += step) {
          unit.count = std::min(step, groups - unit.first);
          (wide ? wide_shrinks_ : narrow_shrinks_).push_back(unit);
        }
      }
    });
  }

  // High ranks go first: even one strip of theirs may outlast the other units.
  std::vector<LoraUnit> cut_narrow_expands() {
    std::stable_sort(narrow_expands_.begin(), narrow_expands_.end(),
                     [](const WholeExpand& a, const WholeExpand& b) { return a.groups > b.groups; });
    int64_t tiles = 0;
    for (const WholeExpand& whole : narrow_expands_) tiles += int64_t{whole.groups} * whole.unit.count;
    const int unit_tiles = std::max(kMinExpandTiles, divide_up(tiles, planning_.expand_units));

    std::vector<LoraUnit> units;
    for (auto [unit, groups] : narrow_expands_) {
      const int strips = unit.count;
      const int pieces = divide_up(strips, std::max(1, unit_tiles / groups));
      for (int piece = 0; piece < pieces; ++piece) {
        unit.first = strips * piece / pieces;
        unit.count = strips * (piece + 1) / pieces - unit.first;
        units.push_back(unit);
      }
    }
    return units;
  }

  const model::ModelSpec& spec_;
  std::span<const model::Module> modules_;
  LoraPlanning planning_;
  LoraPlan plan_;
  std::vector<LoraUnit> narrow_shrinks_;
  std::vector<LoraUnit> wide_shrinks_;
  std::vector<WholeExpand> narrow_expands_;
  std::vector<LoraUnit> wide_expands_;
};

// Windows differ by layer and a plan serves all layers, so this counts from position 0.
int keys_of(const AttentionUnit& unit, int group) {
  return std::max(unit.sees_until, unit.position + (unit.first_query + unit.queries - 1) / group + 1);
}

bool may_be_wide(const Run& run, int group) { return run.rows > 1 && run.rows * group > 2 * kNarrowQueries; }

// Each split takes `own_partials`, from `partials` on.
std::vector<AttentionUnit> split_keys(const std::vector<AttentionUnit>& whole, int group, int target_units,
                                      const Tuning& tuning, int partials, int own_partials) {
  int64_t keys = 0;
  for (const AttentionUnit& unit : whole) keys += keys_of(unit, group);
  const int split_keys = std::max(tuning.min_split_keys * own_partials, divide_up(keys, target_units));

  std::vector<AttentionUnit> units;
  for (AttentionUnit unit : whole) {
    unit.splits =
        static_cast<int16_t>(std::clamp(keys_of(unit, group) / split_keys, 1, tuning.max_key_splits));
    unit.first_partial = partials;
    if (unit.splits > 1) partials += unit.splits * own_partials;
    for (unit.split = 0; unit.split < unit.splits; ++unit.split) units.push_back(unit);
  }
  return units;
}

void sort_longest_first(std::vector<AttentionUnit>& units, int group) {
  std::stable_sort(units.begin(), units.end(), [group](const AttentionUnit& a, const AttentionUnit& b) {
    return keys_of(a, group) / a.splits > keys_of(b, group) / b.splits;
  });
}

}  // namespace

int row_bucket(int rows, int max_rows) {
  const int step = rows <= 2 ? 1 : rows <= 8 ? 4 : rows <= 32 ? 8 : rows <= 128 ? 16 : 32;
  return std::min(max_rows, divide_up(rows, step) * step);
}

LoraPlan plan_lora(const model::ModelSpec& spec, model::Linear linear, std::span<const Segment> segments,
                   const LoraPlanning& planning) {
  LoraPlanner planner(spec, linear, planning);
  for (const Segment& segment : segments) planner.add(segment);
  return planner.finish();
}

RowTerms plan_row_terms(std::span<const Segment> segments, std::span<const model::Module> modules) {
  RowTerms plan;
  for (const Segment& segment : segments) {
    TermRange range = {.first = static_cast<int>(plan.terms.size())};
    for (const WeightedAdapter& adapter : segment.adapters) {
      if (std::ranges::all_of(modules, [&](model::Module module) { return groups_in(adapter, module) == 0; }))
        continue;
      plan.terms.push_back({.table = static_cast<const TabledAdapter*>(adapter.adapter)->table,
                            .strength = adapter.strength,
                            .first_row = segment.first_row,
                            .rows = segment.rows});
      ++range.count;
    }
    plan.rows.insert(plan.rows.end(), segment.rows, range);
  }
  return plan;
}

UnitList<AttentionUnit> plan_attention(std::span<const Run> runs, int group, Forms forms, int target_units,
                                       const Tuning& tuning) {
  std::vector<AttentionUnit> narrow;
  std::vector<AttentionUnit> wide;
  int first_row = 0;
  for (const Run& run : runs) {
    const int queries = run.rows * group;
    const bool is_wide = forms == Forms::kNarrowAndWide && may_be_wide(run, group);
    const int most = is_wide ? kWideQueries : kNarrowQueries;
    for (int query = 0; query < queries; query += most) {
      (is_wide ? wide : narrow)
          .push_back({.first_row = first_row,
                      .slot = run.slot,
                      .position = run.position,
                      .first_query = query,
                      .queries = std::min(most, queries - query),
                      .sees_until = run.sees_until});
    }
    first_row += run.rows;
  }
  narrow = split_keys(narrow, group, target_units, tuning, 0, 1);
  wide = split_keys(wide, group, target_units, tuning, target_units, kWidePartials);
  sort_longest_first(narrow, group);
  sort_longest_first(wide, group);
  return join(std::move(narrow), wide);
}

int64_t reads_saved_by_wide_units(std::span<const Run> runs, int group) {
  int64_t saved = 0;
  for (const Run& run : runs) {
    const int64_t queries = int64_t{run.rows} * group;
    if (may_be_wide(run, group))
      saved +=
          int64_t{run.position} * (divide_up(queries, kNarrowQueries) - divide_up(queries, kWideQueries));
  }
  return saved;
}

int max_attention_units(int rows, int group, int narrow_units) {
  return rows * divide_up(group, kNarrowQueries) + narrow_units;
}

}  // namespace lorafleet::kernels
