// Runs the regular expressions of tokenizer.json, which are written for Oniguruma, on PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "text/json_file.h"

struct pcre2_real_code_8;

namespace lorafleet::text {

class Regex {
 public:
  using Visitor = std::function<void(std::string_view segment, bool is_match)>;

  // Throws InputError for a pattern that is malformed, or that the two engines would read differently.
  explicit Regex(std::string_view pattern);
  static Regex literal(std::string_view text);
  // {"Regex": ...} or {"String": ...}.
  static Regex parse(const JsonNode& pattern);

  // Visits the matches and the stretches between them, which together cover `text`, valid UTF-8. Throws
  // InputError once the work is out of proportion to the text.
  void partition(std::string_view text, const Visitor& visit) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lorafleet::text
