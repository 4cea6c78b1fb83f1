// Escapes have a fixed length, so that the next letter is never read as one of their digits.
#include "text/constraints/ebnf.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace lorafleet::text {
namespace {

std::string escaped(uint32_t character) {
  return character > 0xFFFF ? fmt::format("\\U{:08x}", character) : fmt::format("\\u{:04x}", character);
}

}  // namespace

void Ebnf::define(const std::string& name, std::string_view body) {
  rules_ += fmt::format("{} ::= {}\n", name, body);
}

std::string Ebnf::rule(const std::string& body) {
  const auto [found, is_new] = names_.try_emplace(body);
  if (is_new) define(found->second = declare(), body);
  return found->second;
}

std::string Ebnf::text(std::string_view root) const { return fmt::format("root ::= {}\n{}", root, rules_); }

std::string literal(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char byte : text)
    quoted +=
        byte < ' ' || byte == '"' || byte == '\\' ? escaped(byte) : std::string(1, static_cast<char>(byte));
  return quoted + '"';
}

std::string one_of(const CharSet& characters) {
  const bool negated = characters.contains(CharSet::kLast);
  const CharSet listed = negated ? ~characters : characters;
  std::string text = negated ? "[^" : "[";
  for (const auto& [first, last] : listed.ranges()) {
    // xgrammar works in UTF-8, which has no surrogates to leave out.
    if (!negated || first != 0xD800 || last != 0xDFFF) text += escaped(first) + "-" + escaped(last);
  }
  return text + ']';
}

std::string either(const std::vector<std::string>& choices) {
  return choices.size() == 1 ? choices[0] : fmt::format("({})", fmt::join(choices, " | "));
}

std::string repeated(const std::string& expression, int least, int most) {
  if (most == 0) return kNothing;
  if (most < 0) return expression + (least == 0 ? "*" : least == 1 ? "+" : fmt::format("{{{},}}", least));
  return fmt::format("{}{{{},{}}}", expression, least, most);
}

}  // namespace lorafleet::text
