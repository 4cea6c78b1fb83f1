// The Python regular expressions in an adapter's config, run on PCRE2 within a fixed amount of work.
#pragma once

#include <memory>
#include <string_view>

namespace lorafleet::model {

// Shared by all of one adapter's patterns, so that neither one bad pattern nor many can take much time or
// memory.
struct PatternBudget;
std::shared_ptr<PatternBudget> make_pattern_budget();

// Compiling and matching throw InputError once the budget is spent. For one thread.
class Pattern {
 public:
  // `key` names the setting, for messages.
  Pattern(std::string_view key, std::string_view text, std::shared_ptr<PatternBudget> budget);
  Pattern(Pattern&& other) noexcept;
  Pattern& operator=(Pattern&& other) noexcept;
  ~Pattern();

  bool matches_all(std::string_view path) const { return matches_from(path, 0); }
  // All of the path, or all that follows one of its dots.
  bool matches_tail(std::string_view path) const;

 private:
  bool matches_from(std::string_view path, size_t start) const;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::model
