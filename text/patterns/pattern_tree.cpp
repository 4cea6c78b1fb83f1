// \w and \s have their Unicode meanings, as in Python and in pydantic. \d is ASCII, as in JavaScript.
#include "text/patterns/pattern_tree.h"

#include <utf8proc.h>

#include <charconv>
#include <optional>
#include <string>

#include "base/strings/utf8.h"

namespace lorafleet::text {
namespace {

using TreeKind = PatternTree::Kind;

// Thrown for syntax that this reader does not know. The pattern then admits any text.
struct UnknownSyntax : std::exception {};

// A class lies between these two.
struct ClassBounds {
  CharSet surely;
  CharSet at_most;

  static ClassBounds exactly(const CharSet& set) { return {set, set}; }
  ClassBounds operator~() const { return {~at_most, ~surely}; }
  ClassBounds operator|(const ClassBounds& other) const {
    return {surely | other.surely, at_most | other.at_most};
  }
};

// Beyond Latin-1, short ranges are left out, since each costs the grammar several states.
CharSet long_ranges(const CharSet& set) {
  constexpr char32_t kLong = 96;
  CharSet kept = set & CharSet(0, 0xFF);
  for (const auto& [first, last] : set.ranges()) {
    if (last - first >= kLong) kept = kept | CharSet(first, last);
  }
  return kept;
}

CharSet characters_where(bool (*holds)(char32_t)) {
  CharSet set;
  for (char32_t first = 0, end = 0; first <= CharSet::kLast; first = ++end) {
    while (end <= CharSet::kLast && holds(end)) ++end;
    if (end > first) set = set | CharSet(first, end - 1);
  }
  return set;
}

const ClassBounds& word_characters() {
  static const CharSet exact = characters_where([](char32_t character) {
    const char kind = utf8proc_category_string(static_cast<int32_t>(character))[0];
    return kind == 'L' || kind == 'N' || character == '_';
  });
  static const ClassBounds bounds{long_ranges(exact), ~long_ranges(~exact)};
  return bounds;
}

const ClassBounds& space_characters() {
  static const CharSet spaces = characters_where(is_white_space);
  static const ClassBounds bounds = ClassBounds::exactly(spaces);
  return bounds;
}

PatternTree character_node(const CharSet& set) { return {.kind = TreeKind::kCharacter, .characters = set}; }
PatternTree any_text_node() {
  return {.kind = TreeKind::kRepetition, .parts = {character_node(CharSet::all())}};
}

class TreeReader {
 public:
  explicit TreeReader(std::string_view pattern) : rest_(pattern) {}

  PatternTree read_choice() {
    PatternTree choice{.kind = TreeKind::kChoice};
    do {
      PatternTree& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')
        sequence.parts.push_back(read_repetition());
    } while (skip("|"));
    return choice;
  }

 private:
  bool skip(std::string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  std::string_view take_through(char end) {
    const std::string_view taken = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(std::min(taken.size() + 1, rest_.size()));
    return taken;
  }

  char32_t take() {
    if (rest_.empty()) throw UnknownSyntax{};
    size_t length = 0;
    const char32_t character = next_character(rest_, length);
    rest_.remove_prefix(length);
    return character;
  }

  static int number(std::string_view digits, int base) {
    int value = 0;
    if (digits.empty() || std::from_chars(digits.begin(), digits.end(), value, base).ptr != digits.end())
      throw UnknownSyntax{};
    return value;
  }

  PatternTree read_repetition() {
    PatternTree repetition{.kind = TreeKind::kRepetition, .parts = {read_atom()}};
    if (skip("+")) {
      repetition.least = 1;
    } else if (skip("?")) {
      repetition.most = 1;
    } else if (rest_.size() > 1 && rest_[0] == '{' &&
               std::isdigit(static_cast<unsigned char>(rest_[1])) != 0) {
      const std::string_view counts = take_through('}').substr(1);
      const size_t comma = counts.find(',');
      repetition.least = number(counts.substr(0, comma), 10);
      if (!counts.ends_with(',')) repetition.most = number(counts.substr(comma + 1), 10);
    } else if (!skip("*")) {
      return std::move(repetition.parts[0]);
    }
    if (!skip("?")) skip("+");  // Lazy or possessive.
    return repetition;
  }

  PatternTree read_atom() {
    if (skip("^") || skip("\\A")) return {.kind = TreeKind::kStart};
    if (skip("$") || skip("\\Z") || skip("\\z")) return {.kind = TreeKind::kEnd};
    if (skip("\\b") || skip("\\B")) return {};
    if (skip(".")) return character_node(~CharSet::of("\n"));
    if (skip("(")) return read_group();
    return character_node((skip("[") ? read_class() : read_member()).at_most);
  }

  PatternTree read_group() {
    const bool looks_around = skip("?=") || skip("?!") || skip("?<=") || skip("?<!");
    if (!looks_around && (skip("?<") || skip("?P<"))) {
      take_through('>');
    } else if (!looks_around && !skip("?:") && (skip("?") || skip("*"))) {
      throw UnknownSyntax{};
    }
    PatternTree inside = read_choice();
    skip(")");
    return looks_around ? PatternTree{} : inside;
  }

  ClassBounds read_class() {
    const bool negated = skip("^");
    ClassBounds set;
    do {
      if (rest_.starts_with("[:")) throw UnknownSyntax{};
      ClassBounds member = read_member();
      if (!rest_.starts_with("-]") && skip("-")) {
        const CharSet last = read_member().at_most;
        member = ClassBounds::exactly({member.at_most.ranges()[0].first, last.ranges().back().second});
      }
      set = set | member;
    } while (!skip("]"));
    return negated ? ~set : set;
  }

  ClassBounds read_member() {
    char32_t character = take();
    if (character == '\\') {
      character = take();
      if (character < 0x80 && std::isalnum(static_cast<int>(character)) != 0)
        return read_escape(static_cast<char>(character));
    }
    return ClassBounds::exactly({character, character});
  }

  ClassBounds read_escape(char letter) {
    const auto single = [](char32_t character) { return ClassBounds::exactly({character, character}); };
    if (const size_t index = std::string_view("nrtfv").find(letter); index != std::string_view::npos)
      return single("\n\r\t\f\v"[index]);
    if (letter == 'x' || letter == 'u') {
      if (skip("{")) return single(number(take_through('}'), 16));
      const std::string_view digits = rest_.substr(0, letter == 'x' ? 2 : 4);
      skip(digits);
      return single(number(digits, 16));
    }
    const auto kind = static_cast<char>(std::tolower(letter));
    ClassBounds set;
    if (kind == 'p' && skip("{")) {
      take_through('}');
      set = {{}, CharSet::all()};
    } else if (kind == 'd') {
      set = ClassBounds::exactly({'0', '9'});
    } else if (kind == 'w' || kind == 's') {
      set = kind == 'w' ? word_characters() : space_characters();
    } else {
      throw UnknownSyntax{};
    }
    return kind == letter ? set : ~set;
  }

  std::string_view rest_;
};

}  // namespace

PatternTree parse_pattern(std::string_view pattern) try {
  return TreeReader(pattern).read_choice();
} catch (const UnknownSyntax&) {
  return any_text_node();
}

}  // namespace lorafleet::text
