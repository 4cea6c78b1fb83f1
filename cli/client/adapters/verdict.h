// What `check` found of an adapter, or what became of one that `add` was given.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sdk/adapter.h"

namespace lorafleet::cli::client {

struct Verdict {
  enum class Kind { kOk, kAdded, kUnchanged, kRefused };

  Kind kind = Kind::kRefused;
  std::string name;
  std::string path;
  std::string reason;         // Of a refusal.
  sdk::AdapterVersion found;  // Of any other kind. It has no number with kOk.
};

std::string_view name_of(Verdict::Kind kind);

// Both are joined by commas.
std::string ranks_of(const sdk::AdapterVersion& version);
std::string targets_of(const sdk::AdapterVersion& version);
// What a user should know besides: its warnings, its limits, and why it is not served.
std::vector<std::string> notes_on(const sdk::AdapterVersion& version);

}  // namespace lorafleet::cli::client
