// Who gets figures of their own.
#include "monitoring/roster.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

namespace lorafleet::monitoring {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Key;
using testing::Pair;

class RosterTest : public testing::Test {
 protected:
  void request(const std::string& name, int times = 1) {
    for (int i = 0; i < times; ++i) ++roster.figures_of(*roster.enter({{"name", name}}, now));
  }

  std::map<std::string, int> shown() const {
    std::map<std::string, int> counts;
    roster.for_each([&](const auto& labels, int count) { counts[labels[0].value] = count; });
    return counts;
  }

  static Roster<int> with_seats(size_t seats) { return {seats, 32, {{"name", "@"}}}; }

  Roster<int> roster = with_seats(2);
  Roster<int>::Time now;
};

TEST_F(RosterTest, TheRestShareOneSet) {
  for (const char* name : {"a", "b", "c", "d", "a"}) request(name);
  EXPECT_THAT(shown(), ElementsAre(Pair("@", 2), Pair("a", 2), Pair("b", 1)));
}

TEST_F(RosterTest, WithNoSeatsAllDo) {
  roster = with_seats(0);
  request("a", 100);
  EXPECT_THAT(shown(), ElementsAre(Pair("@", 100)));
}

TEST_F(RosterTest, ABusyLatecomerUnseatsTheQuietestWhichLaterGoesOnFromItsOldCount) {
  request("steady", 1000);
  request("early", 3);
  request("late", 20);
  EXPECT_THAT(shown(), ElementsAre(Pair("@", 10), Pair("late", 10), Pair("steady", 1000)));
  now += std::chrono::minutes(3);
  request("early", 10);
  EXPECT_THAT(shown(), ElementsAre(Pair("@", 18), Pair("early", 5), Pair("steady", 1000)));
}

TEST_F(RosterTest, ARequestThatOutlastsItsSeatCountsWithTheRest) {
  const auto running = roster.enter({{"name", "a"}}, now);
  request("b", 100);
  request("c", 100);
  const int before = shown()["@"];
  ++roster.figures_of(*running);
  EXPECT_EQ(shown()["@"], before + 1);
}

TEST_F(RosterTest, UnderZipfTrafficTheBusiestAreSeatedFewSeatsChangeAndNoCountFalls) {
  roster = with_seats(20);
  for (int name = 9000; name < 9020; ++name) request(std::to_string(name));
  std::vector<double> weights(10000);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = 1.0 / (i + 1);
  std::discrete_distribution<int> zipf(weights.begin(), weights.end());
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::map<std::string, int> last;
  for (int minute = 0; minute < 30; ++minute, now += std::chrono::minutes(1)) {
    for (int i = 0; i < 1000; ++i) request(std::to_string(zipf(random)));
    for (const auto& [name, count] : shown()) EXPECT_GE(count, std::exchange(last[name], count)) << name;
  }
  for (int name = 0; name < 10; ++name) EXPECT_THAT(shown(), Contains(Key(std::to_string(name))));
  EXPECT_LT(last.size(), 60);
}

TEST_F(RosterTest, EndlessNewNamesAreForgottenAndTheSeatedAreNot) {
  request("a", 5);
  for (int i = 0; i < 40000; ++i) request(std::to_string(i));
  EXPECT_LT(roster.remembered(), 20000);
  EXPECT_THAT(shown(), ElementsAre(Pair("0", 1), Pair("@", 39999), Pair("a", 5)));
}

TEST_F(RosterTest, LongNamesGetFewerSeats) {
  roster = with_seats(100);
  for (int i = 100; i < 200; ++i) request(std::to_string(i) + std::string(317, 'x'));
  EXPECT_EQ(shown().size(), 10 + 1);
}

}  // namespace
}  // namespace lorafleet::monitoring
