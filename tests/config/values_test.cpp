// The spellings of values that are accepted, and those that are refused.
#include "config/values.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace lorafleet::config {
namespace {

TEST(Values, SizesTakeBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_size("2GiB", 0), uint64_t{2} << 30);
  EXPECT_EQ(parse_size("2Gi", 0), uint64_t{2} << 30);
  EXPECT_EQ(parse_size(" 1.5 gib ", 0), uint64_t{3} << 29);
  EXPECT_EQ(parse_size("2GB", 0), 2'000'000'000U);
  EXPECT_EQ(parse_size("512M", 0), 512'000'000U);
  EXPECT_EQ(parse_size("1TiB", 0), uint64_t{1} << 40);
  EXPECT_EQ(parse_size("4096", 0), 4096U);
  EXPECT_EQ(parse_size("0", 0), 0U);
}

TEST(Values, DoubtfulSizesAreRefused) {
  for (const char* text :
       {"", "GiB", "-1GiB", "1,5GiB", "0.9", "2GiBs", "2XB", "1e9", "1.2.3M", "99999999TiB"}) {
    EXPECT_THROW(parse_size(text, 0), InputError) << text;
  }
  EXPECT_THROW(parse_size("2", 1024), InputError);
}

TEST(Values, SizesAreShownInTheLargestWholeUnit) {
  EXPECT_EQ(format_size(uint64_t{16} << 20), "16MiB");
  EXPECT_EQ(format_size(uint64_t{3} << 29), "1536MiB");
  EXPECT_EQ(format_size(0), "0B");
}

TEST(Values, IntegersAreWholeDecimalAndInRange) {
  EXPECT_EQ(parse_integer("010", 0, 10), 10);
  for (const char* text : {"11", "-1", "1.0", "0x1", "1 2", "4294967297", ""}) {
    EXPECT_THROW(parse_integer(text, 0, 10), InputError) << text;
  }
}

TEST(Values, TokenCountsTakeVllmsSuffixes) {
  EXPECT_EQ(parse_token_count("2048"), 2048);
  EXPECT_EQ(parse_token_count("25.6k"), 25'600);
  EXPECT_EQ(parse_token_count("32K"), 32'768);
  for (const char* text : {"0", "0k", "9999M", "1.5", "k"})
    EXPECT_THROW(parse_token_count(text), InputError) << text;
}

TEST(Values, FractionsLieAboveZeroAndUpToOne) {
  EXPECT_EQ(parse_fraction("1"), 1.0);
  EXPECT_EQ(parse_fraction(".5"), 0.5);
  for (const char* text : {"0", "90", "90%", "nan", "0,9"})
    EXPECT_THROW(parse_fraction(text), InputError) << text;
}

TEST(Values, EndpointsAreTcpWithAPort) {
  EXPECT_EQ(parse_endpoint("tcp://[::1]:5555", 1), "tcp://[::1]:5555");
  EXPECT_EQ(parse_endpoint("localhost:0", 0), "tcp://localhost:0");
  for (const char* text :
       {"tcp://host", "tcp://:1", "http://host:1", "tcp://host:0", "tcp://host:65536", "5555"}) {
    EXPECT_THROW(parse_endpoint(text, 1), InputError) << text;
  }
}

}  // namespace
}  // namespace lorafleet::config
