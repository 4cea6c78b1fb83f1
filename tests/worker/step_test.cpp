// Steps become batches, and tokens become results.
#include "worker/engine/batch.h"

#include <gtest/gtest.h>

#include "kernels/operations.h"

namespace lorafleet::worker {
namespace {

// A base chunk with no logits, then an adapter's decode row and the scored end of its other request's prompt.
messages::Step mixed_step() {
  return {
      .number = 4,
      .runs = {{.slot = 0, .incarnation = 7, .position = 0, .rows = 5},
               {.slot = 1, .incarnation = 8, .position = 30, .rows = 1, .drawn_rows = 1},
               {.slot = 2, .incarnation = 9, .position = 10, .rows = 4, .scored_rows = 2, .drawn_rows = 1}},
      .segments = {{.runs = 1}, {.runs = 2, .adapters = {{messages::ResidentId{3}, 0.5F}}}}};
}

TEST(Step, OnlyTheRowsThatReportATokenGoThroughTheHead) {
  const kernels::ResidentAdapter adapter;
  const kernels::Batch batch = batch_of(mixed_step(), {{messages::ResidentId{3}, &adapter}});
  std::vector<std::tuple<int, int, kernels::LogitUse>> rows;
  rows.reserve(batch.logit_rows.size());
  for (const kernels::LogitRow& row : batch.logit_rows) rows.emplace_back(row.row, row.position, row.use);
  using enum kernels::LogitUse;
  EXPECT_EQ(rows, (decltype(rows){{5, 30, kSample}, {7, 11, kScore}, {8, 12, kScore}, {9, 13, kSample}}));
  EXPECT_EQ(batch.segments.at(1).first_row, 5);
  EXPECT_EQ(batch.segments.at(1).rows, 5);
  ASSERT_EQ(batch.logit_segments.size(), 1U);
  EXPECT_EQ(batch.logit_segments[0].rows, 4);
  EXPECT_EQ(batch.logit_segments[0].adapters.at(0).adapter, &adapter);
}

TEST(Step, EachRunGetsItsOwnTokensBack) {
  const messages::StepResult expected{4, {{7, {}}, {8, {{1}}}, {9, {{2}, {3}, {4}}}}};
  EXPECT_TRUE(result_of(mixed_step(), {{1}, {2}, {3}, {4}}) == expected);
}

}  // namespace
}  // namespace lorafleet::worker
