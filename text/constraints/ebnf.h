// Writes a grammar in xgrammar's EBNF. An expression is a string, and a rule's name is one too.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/patterns/char_set.h"

namespace lorafleet::text {

inline constexpr const char* kNothing = R"("")";  // Matches the empty text.

class Ebnf {
 public:
  // For a rule that refers to itself: its name first, and its body later.
  std::string declare() { return "r" + std::to_string(declared_++); }
  void define(const std::string& name, std::string_view body);
  // Equal bodies share a rule.
  std::string rule(const std::string& body);

  std::string text(std::string_view root) const;

 private:
  int declared_ = 0;
  std::string rules_;
  std::map<std::string, std::string> names_;
};

std::string literal(std::string_view text);
std::string one_of(const CharSet& characters);
std::string either(const std::vector<std::string>& choices);  // Not empty.
// A negative `most` is no limit.
std::string repeated(const std::string& expression, int least, int most);

}  // namespace lorafleet::text
