// Usage counts once however it is reported, and its file stays bounded.
#include "scheduler/usage/ledger.h"

#include <gmock/gmock.h>

#include <fstream>

#include "scheduler/storage/disk.h"
#include "scheduler/usage/service.h"

namespace lorafleet::scheduler {
namespace {

using namespace messages;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

RequestUsage used(uint64_t id, int64_t tokens, const UsageKey& key = {kHourS, "acme", "a"}) {
  return {id, {key, {1, 10, 4, tokens}}};
}

class LedgerTest : public testing::Test {
 protected:
  ScratchFolder folder{std::filesystem::temp_directory_path()};
  std::filesystem::path file = folder.path() / "usage.sqlite";
};

TEST_F(LedgerTest, RepeatedAndLateReportsAddNothingAcrossARestart) {
  Ledger(file).add({{used(UINT64_MAX, 5), used(2, 1)}}, 0);
  Ledger ledger(file);
  for (const int64_t tokens : {5, 8, 6, 8}) ledger.add({{used(UINT64_MAX, tokens)}}, 0);
  EXPECT_THAT(ledger.read({.limit = 9}).rows, ElementsAre(UsageRow{{kHourS, "acme", "a"}, {2, 20, 8, 9}}));
}

TEST_F(LedgerTest, ALineThatRunsAgainInALaterHourAddsOnlyWhatIsNew) {
  Ledger ledger(file);
  ledger.add({{used(1, 5), used(1, 7, {2 * kHourS, "acme", "a"})}}, 0);
  EXPECT_EQ(ledger.read({.start_s = 2 * kHourS, .limit = 9}).total, (UsageCounts{0, 0, 0, 2}));
}

// An id that is forgotten counts again, which is how these see it.
TEST_F(LedgerTest, ForgetsSettledOldAndSurplusIdsAndOldHours) {
  Ledger ledger(file, {.keep_hours_s = 2 * kHourS, .keep_ids_s = 100, .max_ids = 2});
  const auto remembers = [&](uint64_t id) {
    const UsageCounts before = ledger.read({}).total;
    ledger.add({{used(id, 1)}}, 0);
    return ledger.read({}).total == before;
  };
  for (const int id : {1, 2, 3, 4}) ledger.add({{used(id, 1)}}, id);
  ledger.add({.settled = {4}}, 5);
  ledger.prune(5);
  EXPECT_THAT((std::vector{remembers(1), remembers(2), remembers(3), remembers(4)}),
              ElementsAre(false, true, true, false));
  ledger.prune(103);
  EXPECT_FALSE(remembers(2));
  EXPECT_TRUE(remembers(3));
  for (const int64_t hour : {2, 3}) {
    ledger.prune(1000 * kHourS);
    EXPECT_EQ(ledger.read({.limit = 1}).rows.at(0).key.hour_s, kHourS) << "a clock alone erases nothing";
    messages::RequestUsage later = used(10 + hour, 1);
    later.row.key.hour_s = hour * kHourS;
    ledger.add({{later}}, 0);
  }
  ledger.prune(1000 * kHourS);
  EXPECT_EQ(ledger.read({.limit = 1}).rows.at(0).key.hour_s, 2 * kHourS);
}

TEST_F(LedgerTest, ATenantsStacksBeyondTheBoundShareARow) {
  Ledger ledger(file, {.max_stacks = 1});
  ledger.add({{used(1, 1, {0, "acme", "a,b"}), used(2, 1, {0, "acme", "a,c"}), used(3, 1, {0, "acme", "b,c"}),
               used(4, 1, {0, "acme", "a,b"}), used(5, 1, {0, "bolt", "a,c"})}},
             0);
  const auto row = [](const char* tenant, const char* adapter) {
    return Field(&UsageRow::key, UsageKey{0, tenant, adapter});
  };
  const UsagePage page = ledger.read({.limit = 9});
  EXPECT_THAT(page.rows, ElementsAre(row("acme", "a,b"), row("acme", kOtherStacks), row("bolt", "a,c")));
  EXPECT_EQ(page.total.requests, 5);
}

TEST_F(LedgerTest, TheServiceRefusesDamagedCallsAndFilesAndRecovers) {
  UsageService service(folder.path());
  const ServiceCall report{.body = encode(UsageReport{{used(1, 5)}})};
  std::ofstream(file) << std::string(4096, 'x');
  EXPECT_THAT(service.answer(report, kHourS).message, HasSubstr("usage.sqlite"));
  std::filesystem::remove(file);
  EXPECT_EQ(service.answer({.body = std::string(64, '\xff')}, kHourS).status, 503);
  EXPECT_EQ(service.answer(report, kHourS).status, 200);
  const CallReply reply = service.answer({.body = encode(UsageQuery{.tenant = "acme", .limit = 1})}, kHourS);
  EXPECT_THAT(messages::decode<messages::UsagePage>(reply.bytes).rows, ElementsAre(used(1, 5).row));
}

}  // namespace
}  // namespace lorafleet::scheduler
