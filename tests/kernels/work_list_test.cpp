// The work lists cover a step exactly once, within the bounds that the GPU's buffers and grids are sized by.
#include "kernels/work_list.h"

#include <gmock/gmock.h>

#include <deque>
#include <map>
#include <random>
#include <set>
#include <tuple>

#include "model/pages.h"

namespace lorafleet::kernels {
namespace {

using model::Linear;
using model::Module;
using testing::ElementsAre;

model::ModelSpec test_spec() {
  return {.layers = std::vector<model::LayerSpec>(2),
          .hidden = 520,
          .intermediate = 1400,
          .heads = 8,
          .kv_heads = 2,
          .head_dim = 72,
          .vocab = 5027};
}

// Owns adapters, and lays segments end to end.
class Mix {
 public:
  // `groups` follow kProjections.
  WeightedAdapter adapter(const std::array<int, model::kModuleCount>& groups, float strength = 1) {
    TabledAdapter& adapter = adapters_.emplace_back();
    adapter.table = &adapter;
    for (const model::Projection& projection : model::kProjections)
      adapter.groups[static_cast<int>(projection.module)] = groups[place_of(projection.module)];
    return {&adapter, strength};
  }
  WeightedAdapter everywhere(int groups) {
    return adapter({groups, groups, groups, groups, groups, groups, groups, groups});
  }

  void add(int count, std::vector<WeightedAdapter> adapters) {
    segments.push_back({rows, count, std::move(adapters)});
    rows += count;
  }

  // Awkward row counts and ranks, with stacks, base rows and missing modules.
  void add_random(unsigned seed) {
    std::mt19937 random(seed);
    const auto pick = [&](std::vector<int> values) { return values[random() % values.size()]; };
    for (int segment = pick({1, 3, 9}); segment > 0; --segment) {
      std::vector<WeightedAdapter> stack(pick({0, 1, 1, 1, 3}));
      for (WeightedAdapter& member : stack) {
        std::array<int, model::kModuleCount> groups = {};
        for (int& count : groups) count = pick({0, 0, 1, 2, 3, 9, 32});
        member = adapter(groups, static_cast<float>(segment));
      }
      add(pick({1, 1, 3, 16, 17, 33, 133}), stack);
    }
  }

  std::vector<Segment> segments;
  int rows = 0;

 private:
  std::deque<TabledAdapter> adapters_;
};

using Cell = std::tuple<const void*, int, int, int>;  // Adapter, row, part, and group or strip.

// Each cell that a plan of `mix` must touch: by groups for the shrink, by strips for the expand.
template <class Count>
std::multiset<Cell> cells_of(const Mix& mix, Linear linear, Count count) {
  const auto modules = model::modules_of(test_spec(), linear);
  std::multiset<Cell> cells;
  for (const Segment& segment : mix.segments) {
    for (const WeightedAdapter& adapter : segment.adapters) {
      for (int part = 0; part < std::ssize(modules); ++part) {
        if (groups_in(adapter, modules[part]) == 0) continue;
        for (int i = 0; i < segment.rows * count(adapter, modules[part]); ++i) {
          cells.insert({adapter.adapter, segment.first_row + i % segment.rows, part, i / segment.rows});
        }
      }
    }
  }
  return cells;
}

void add_cells(std::multiset<Cell>& cells, const LoraUnit& unit, const LoraTerm& term) {
  for (int i = 0; i < unit.rows * unit.count; ++i) {
    cells.insert({term.table, unit.first_row + i % unit.rows, unit.part, unit.first + i / unit.rows});
  }
}

template <class Check>
void for_random_plans(Check check) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Mix mix;
    mix.add_random(seed);
    const Linear linear = model::kLinears[seed % 5].linear;
    const LoraPlanning planning = {.forms = seed % 2 == 0 ? Forms::kNarrowOnly : Forms::kNarrowAndWide,
                                   .expand_units = seed % 3 == 0 ? 7 : 1000};
    check(mix, linear, planning, plan_lora(test_spec(), linear, mix.segments, planning));
  }
}

TEST(LoraPlanTest, TheShrinkTakesEachRowAndGroupOnce) {
  for_random_plans([](const Mix& mix, Linear linear, const LoraPlanning&, const LoraPlan& plan) {
    std::multiset<Cell> cells;
    for (int i = 0; i < std::ssize(plan.shrink.units); ++i) {
      const LoraUnit& unit = plan.shrink.units[i];
      EXPECT_LE(unit.rows, i < plan.shrink.narrow ? kNarrowRows : kWideRows);
      EXPECT_LE(unit.count, i < plan.shrink.narrow ? kNarrowGroups : kWideGroups);
      add_cells(cells, unit, unit.term);
    }
    EXPECT_TRUE(cells == cells_of(mix, linear, groups_in));
  });
}

TEST(LoraPlanTest, TheExpandTakesEachRowAndStripOnce) {
  for_random_plans([](const Mix& mix, Linear linear, const LoraPlanning&, const LoraPlan& plan) {
    const auto modules = model::modules_of(test_spec(), linear);
    std::multiset<Cell> cells;
    std::vector<uint8_t> parts(mix.rows);
    for (const LoraUnit& unit : plan.expand.units) {
      EXPECT_EQ(unit.term.first_sum, plan.terms.at(unit.term_index).first_sum);
      for (int i = 0; i <= unit.more_terms; ++i) {
        const LoraTerm& term = plan.terms.at(unit.term_index + i);
        if (groups_in({static_cast<const TabledAdapter*>(term.table)}, modules[unit.part]) > 0)
          add_cells(cells, unit, term);
      }
      for (int row = 0; row < unit.rows; ++row) parts.at(unit.first_row + row) |= 1 << unit.part;
    }
    EXPECT_TRUE(cells == cells_of(mix, linear, [](const WeightedAdapter&, Module module) {
                  return model::strips_of(model::shape_of(test_spec(), module).out);
                }));
    EXPECT_EQ(plan.row_parts, parts);
  });
}

TEST(LoraPlanTest, NoTwoSumsShareAPlaceAndAllFitTheirBounds) {
  for_random_plans([](const Mix& mix, Linear linear, const LoraPlanning& planning, const LoraPlan& plan) {
    const int parts = static_cast<int>(model::modules_of(test_spec(), linear).size());
    std::vector<int> writes(plan.sums);
    for (const LoraUnit& unit : plan.shrink.units) {
      for (int i = 0; i < unit.rows * unit.count; ++i) {
        const int group = unit.first + i / unit.rows;
        const int row = unit.first_row + i % unit.rows - unit.term.first_row;
        ASSERT_EQ(++writes.at(unit.term.first_sum + (group * parts + unit.part) * unit.term.rows + row), 1);
      }
    }
    int row_groups = 0;
    for (const Segment& segment : mix.segments) {
      for (const WeightedAdapter& adapter : segment.adapters) {
        row_groups +=
            segment.rows * std::ranges::max(static_cast<const TabledAdapter*>(adapter.adapter)->groups);
      }
    }
    EXPECT_LE(plan.sums, row_groups * parts);
    EXPECT_LE(std::ssize(plan.shrink.units), row_groups * parts);
    EXPECT_LE(std::ssize(plan.expand.units), 2 * planning.expand_units + mix.rows * parts);
  });
}

TEST(LoraPlanTest, AnAdapterThatLeavesALinearLayerAloneCostsItNothing) {
  Mix mix;
  mix.add(3, {mix.adapter({2, 0, 2})});
  const LoraPlan plan = plan_lora(test_spec(), Linear::kGateUp, mix.segments, {});
  EXPECT_TRUE(plan.terms.empty() && plan.shrink.units.empty() && plan.expand.units.empty());
  EXPECT_THAT(plan_lora(test_spec(), Linear::kQkv, mix.segments, {}).row_parts,
              ElementsAre(0b101, 0b101, 0b101));
}

TEST(LoraPlanTest, AStackKeepsItsOrderAndStrengths) {
  Mix mix;
  mix.add(2, {mix.adapter({1}, 0.5F), mix.adapter({0, 0, 0, 1}, 3), mix.adapter({4}, -2)});
  const LoraPlan plan = plan_lora(test_spec(), Linear::kQkv, mix.segments, {});
  EXPECT_THAT(plan.terms, ElementsAre(testing::Field(&LoraTerm::strength, 0.5F),
                                      testing::Field(&LoraTerm::strength, -2)));
}

TEST(LoraPlanTest, AFusedExpandLeavesOnlyShortAndBaseSegmentsToTheEpilogue) {
  Mix mix;
  mix.add(1, {mix.everywhere(2)});
  mix.add(200, {mix.adapter({0, 0, 0, 0, 0, 3})});
  mix.add(2, {});
  const LoraPlan plan = plan_lora(test_spec(), Linear::kGateUp, mix.segments,
                                  {.forms = Forms::kNarrowAndWide, .wide_expand = WideExpand::kFused});
  EXPECT_THAT(plan.unfused_rows, ElementsAre(0, 201, 202));
  ASSERT_EQ(plan.expand.wide(), 2);
  const LoraUnit& last = plan.expand.units.back();
  EXPECT_EQ(std::tuple(last.first_row, last.rows, last.count), std::tuple(129, 72, 6));
  EXPECT_EQ(plan.row_parts.at(0), 0b11);
  EXPECT_EQ(plan.row_parts.at(1), 0);
}

// ---- Attention

TEST(AttentionPlanTest, EachQueryIsTakenOnceBySplitsWithTheirOwnPartials) {
  const std::vector<kernels::Run> runs = {{4, 9000, 1}, {0, 0, 133},    {2, 700, 3},
                                          {7, 0, 1},    {1, 100000, 1}, {3, 50000, 40}};
  for (const auto& [group, forms, target] :
       {std::tuple(1, Forms::kNarrowOnly, 66), std::tuple(7, Forms::kNarrowAndWide, 500),
        std::tuple(50, Forms::kNarrowOnly, 528), std::tuple(4, Forms::kNarrowAndWide, 1)}) {
    const UnitList<AttentionUnit> list = plan_attention(runs, group, forms, target);
    std::map<std::tuple<int, int, int, int>, double> shares;  // By slot, position, row and head.
    std::set<int> partials;
    for (int i = 0; i < std::ssize(list.units); ++i) {
      const AttentionUnit& unit = list.units[i];
      EXPECT_LE(unit.queries, i < list.narrow ? kNarrowQueries : kWideQueries);
      EXPECT_LE(unit.splits, Tuning().max_key_splits);
      const int own = i < list.narrow ? 1 : kWidePartials;
      for (int place = unit.split * own; unit.splits > 1 && place < (unit.split + 1) * own; ++place) {
        EXPECT_TRUE(partials.insert(unit.first_partial + place).second);
        EXPECT_LT(unit.first_partial + place, target * (i < list.narrow ? 1 : 1 + kWidePartials));
      }
      for (int query = unit.first_query; query < unit.first_query + unit.queries; ++query) {
        shares[{unit.slot, unit.position + query / group, unit.first_row + query / group, query % group}] +=
            1.0 / unit.splits;
      }
    }
    int row = 0;
    for (const kernels::Run& run : runs) {
      for (int i = 0; i < run.rows * group; ++i) {
        EXPECT_NEAR((shares[{run.slot, run.position + i / group, row + i / group, i % group}]), 1, 1e-9);
      }
      row += run.rows;
    }
    EXPECT_EQ(std::ssize(shares), row * group);
    EXPECT_LE(list.narrow, max_attention_units(row, group, target));
    EXPECT_LE(std::ssize(list.units), max_attention_units(row, group, 2 * target));
    EXPECT_EQ(list.wide() > 0, forms == Forms::kNarrowAndWide);
  }
}

TEST(AttentionPlanTest, KeysAreSplitOnlyWhileTheRowsDoNotFillTheDevice) {
  EXPECT_EQ(plan_attention(std::vector<kernels::Run>(1, {0, 4095, 1}), 4, Forms::kNarrowOnly, 66).narrow, 32);
  EXPECT_EQ(plan_attention(std::vector<kernels::Run>(64, {0, 4095, 1}), 4, Forms::kNarrowOnly, 66).narrow,
            64);
}

TEST(AttentionPlanTest, AShortTurnOnALongPrefixIsWorthWideUnitsWhichSplitItsKeys) {
  const auto is_worth_it = [](const std::vector<kernels::Run>& runs) {
    return reads_saved_by_wide_units(runs, 4) >= Tuning().reread_keys;
  };
  const std::vector<kernels::Run> turn = {{0, 32000, 200}};
  EXPECT_TRUE(is_worth_it(turn));
  EXPECT_FALSE(is_worth_it({{0, 500, 200}}));
  EXPECT_FALSE(is_worth_it(std::vector<kernels::Run>(32, {0, 32000, 8})));
  EXPECT_GT(plan_attention(turn, 4, Forms::kNarrowAndWide, 66).wide(), 50);
}

TEST(AttentionPlanTest, OneLongRowMayFillALargeDevice) {
  EXPECT_GT(plan_attention(std::vector<kernels::Run>(1, {0, 100000, 1}), 8, Forms::kNarrowOnly, 396).narrow,
            132);
}

TEST(RowBucketTest, FewBucketsHoldEveryRowCountWithLittlePadding) {
  std::set<int> buckets;
  for (int rows = 1; rows <= kMaxGraphRows; ++rows) {
    const int bucket = row_bucket(rows, 8192);
    EXPECT_GE(bucket, rows);
    EXPECT_LT(bucket, std::min(2 * rows, rows + 32));
    buckets.insert(bucket);
  }
  EXPECT_LE(buckets.size(), 20U);
  EXPECT_EQ(*buckets.rbegin(), kMaxGraphRows);
  EXPECT_EQ(row_bucket(130, 133), 133);
}

}  // namespace
}  // namespace lorafleet::kernels
