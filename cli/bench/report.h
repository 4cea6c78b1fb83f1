// Writes a run's figures for people and for programs.
#pragma once

#include <string>

#include "cli/bench/options.h"
#include "cli/bench/summary.h"
#include "cli/bench/target.h"

namespace lorafleet::cli::bench {

// Every line of each ends in a newline.
std::string format_table(const Options& options, const Target& target, const Summary& summary);
std::string format_json(const Options& options, const Target& target, const Summary& summary);  // One line.
std::string format_failures(const Summary& summary);
// What may make the figures mislead; usually nothing.
std::string format_warnings(const Summary& summary);

}  // namespace lorafleet::cli::bench
