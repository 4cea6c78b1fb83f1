// Labels, histograms and the size of a scrape.
#include "monitoring/exposition.h"

#include <gmock/gmock.h>

#include "base/strings/printable.h"

namespace lorafleet::monitoring {
namespace {

using testing::HasSubstr;

constexpr double kBounds[] = {1, 2.5};

TEST(Exposition, AValueOnABoundCountsBelowItAndBucketsAddUp) {
  Histogram values(kBounds);
  values.observe(1);
  values.observe(2, 2);
  values.observe(9);
  Exposition out;
  out.histogram("h", "Help.", values);
  EXPECT_THAT(out.text(), HasSubstr("h_count 4\nh_sum 14\nh_bucket{le=\"1\"} 1\nh_bucket{le=\"2.5\"} 3\n"
                                    "h_bucket{le=\"+Inf\"} 4\n"));
}

TEST(Exposition, TwoThingsOfOneNameMakeOneSeries) {
  Exposition out;
  out.gauge("g", "Help.", 2, {{"replica", "twin"}});
  out.gauge("g", "Help.", 3, {{"replica", "twin"}});
  EXPECT_EQ(out.text(), "# HELP g Help.\n# TYPE g gauge\ng{replica=\"twin\"} 5\n");
}

TEST(Exposition, ANameCannotLeaveItsLabel) {
  Exposition out;
  out.gauge("g", "Help.", 1, {{"name", label_of("a\"} 7\nup{b=\"\\\xff\x1b")}});
  EXPECT_THAT(out.text(), HasSubstr(R"(g{name="a\"} 7\\nup{b=\"\\\\xff\\x1b"} 1)"));
}

TEST(Exposition, LongNamesAreCutBetweenCharactersAndStayDistinct) {
  std::string name;
  for (int i = 0; i < 200; ++i) name += "é";
  const std::string label = label_of(name + "a");
  EXPECT_LE(label.size(), 300);
  EXPECT_EQ(printable(label), label);
  EXPECT_NE(label, label_of(name + "b"));
}

TEST(Exposition, WhatDoesNotFitIsLeftOutAndCounted) {
  Histogram values(kBounds);
  values.observe(1.0 / 3, 123456789);
  Exposition out;
  for (int i = 0; i < 10000; ++i) {
    const Exposition::Labels labels = {{"replica", std::to_string(i) + std::string(40, '"')}};
    out.if_room([&] { out.histogram("h", "Help.", values, labels); });
  }
  const std::string text = out.text();
  EXPECT_LT(text.size(), kScrapeBytes);
  EXPECT_GT(text.size(), kScrapeBytes * 0.8);
  const int shown = (std::ranges::count(text, '\n') - 5) / 5;
  EXPECT_THAT(text, HasSubstr("\nlorafleet_omitted_series " + std::to_string(10000 - shown) + "\n"));
}

}  // namespace
}  // namespace lorafleet::monitoring
