// simulation_tests [--seeds N] runs the first N seeds, and --seed N replays one with the scheduler's log.
#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <charconv>
#include <iostream>

#include "base/logging.h"
#include "config/settings.h"
#include "tests/simulation/random_run.h"

namespace {

std::optional<uint64_t> number_in(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  spdlog::set_level(spdlog::level::err);
  lorafleet::simulation::Seeds seeds;
  if (argc > 1) {
    const std::string_view flag = argv[1];
    const std::optional<uint64_t> number = argc == 3 ? number_in(argv[2]) : std::nullopt;
    if (!number || (flag != "--seed" && flag != "--seeds")) {
      std::cerr << "usage: simulation_tests [--seed N | --seeds N] [--gtest_...]\n";
      return 2;
    }
    seeds =
        flag == "--seed" ? decltype(seeds){.first = *number, .count = 1} : decltype(seeds){.count = *number};
    GTEST_FLAG_SET(filter, "Seeds.*");
    if (flag == "--seed") lorafleet::start_logging("simulation", "debug", lorafleet::LogFormat::kText);
  }
  lorafleet::simulation::register_seeds_test(seeds);
  return RUN_ALL_TESTS();
}
