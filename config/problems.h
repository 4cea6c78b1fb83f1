// Gathers what is wrong with a command's settings, so that one launch shows all of it.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace lorafleet::config {

// Its message is the first of them.
class SettingsError : public InputError {
 public:
  explicit SettingsError(std::vector<std::string> problems)
      : InputError(problems.at(0)), problems_(std::move(problems)) {}

  const std::vector<std::string>& problems() const { return problems_; }

 private:
  std::vector<std::string> problems_;
};

class Problems {
 public:
  void add(std::string problem) { problems_.push_back(std::move(problem)); }

  // Notes an InputError in place of letting it pass.
  template <class Work>
  void note(const Work& work) {
    try {
      work();
    } catch (const InputError& error) {
      add(error.what());
    }
  }

  bool empty() const { return problems_.empty(); }
  void throw_if_any() const {
    if (!empty()) throw SettingsError(problems_);
  }

 private:
  std::vector<std::string> problems_;
};

}  // namespace lorafleet::config
