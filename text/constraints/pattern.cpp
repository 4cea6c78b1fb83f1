// One pass over a pattern, which counts how long it would be with its repetitions written out.
#include "text/constraints/pattern.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "text/constraints/ebnf.h"

namespace lorafleet::text {
namespace {

constexpr size_t kMaxNesting = 64;
constexpr uint64_t kMaxWrittenOut = 2048;  // Each place needs a mask of its own.
constexpr uint64_t kMaxGrammarCount = 100'000;

// The larger number of the {N}, {N,} or {N,M} at the start of `text`.
std::optional<uint64_t> count_at(std::string_view text) {
  const size_t end = text.find_first_not_of("0123456789, ", 1);
  if (end == text.npos || text[end] != '}') return std::nullopt;
  std::optional<uint64_t> larger;
  for (size_t at = 0; (at = text.substr(0, end).find_first_of("0123456789", at)) != text.npos;) {
    uint64_t count = UINT32_MAX;
    at = std::from_chars(&text[at], &text[end], count).ptr - text.data();
    larger = std::max(larger.value_or(0), std::min<uint64_t>(count, UINT32_MAX));
  }
  return larger;
}

class PatternScreen {
 public:
  explicit PatternScreen(std::string_view pattern) : rest_(pattern) {}

  std::string run() {
    while (!rest_.empty()) step();
    if (groups_.size() > 1) throw InputError("has a ( that is not closed");
    return output_;
  }

 private:
  struct Group {
    bool opens_text = true;    // Nothing can come before it.
    bool closes_text = false;  // It has a $, so nothing may follow it.
    bool has_start = false;    // It has a ^, so it may not repeat.
    uint64_t places = 0;
  };

  void step() {
    const char next = rest_[0];
    if (next == '(') return open_group();
    if (next == ')') return close_group();
    if (next == '^' || next == '$') return drop_anchor();
    if (next == '|') {
      at_start_ = groups_.back().opens_text;
      at_end_ = false;
      return copy(1);
    }
    if (at_end_) throw InputError("has a $ that is not at its end");
    if (const std::optional<uint64_t> count = next == '{' ? count_at(rest_) : std::nullopt)
      return repeat(*count, rest_.find('}') + 1);
    if (next == '*' || next == '+' || next == '?') return repeat(1, 1);
    if (next == '[') {
      copy_class();
    } else {
      copy_character();
    }
    at_start_ = false;
    last_ = {.places = 1};
    add_places(1);
  }

  void open_group() {
    if (at_end_) throw InputError("has a $ that is not at its end");
    if (groups_.size() > kMaxNesting) throw InputError(fmt::format("nests deeper than {}", kMaxNesting));
    const bool looks_behind = rest_.starts_with("(?<=") || rest_.starts_with("(?<!");
    size_t length = 1;
    if (rest_.starts_with("(?:")) {
      length = 3;
    } else if (!looks_behind && (rest_.starts_with("(?<") || rest_.starts_with("(?P<"))) {
      length = std::min(rest_.find('>'), rest_.size() - 1) + 1;
    } else if (rest_.starts_with("(?")) {
      throw InputError("has a lookaround or a flag, which is not supported");
    }
    rest_.remove_prefix(length);
    output_ += '(';
    groups_.push_back({.opens_text = at_start_});
  }

  void close_group() {
    if (groups_.size() == 1) throw InputError("has a ) that closes nothing");
    last_ = groups_.back();
    groups_.pop_back();
    groups_.back().closes_text |= last_.closes_text;
    groups_.back().has_start |= last_.has_start;
    at_start_ = false;
    at_end_ = last_.closes_text;
    add_places(last_.places);
    copy(1);
  }

  void drop_anchor() {
    if (rest_[0] == '$') {
      at_end_ = groups_.back().closes_text = true;
    } else if (at_start_) {
      groups_.back().has_start = true;
    } else {
      throw InputError("has a ^ that is not at its start");
    }
    rest_.remove_prefix(1);
  }

  void repeat(uint64_t count, size_t length) {
    if (last_.has_start && rest_[0] != '?') throw InputError("has a ^ that is not at its start");
    add_places(last_.places * (std::max<uint64_t>(count, 1) - 1));
    last_.places *= std::max<uint64_t>(count, 1);
    copy(length);
  }

  void copy_class() {
    copy(rest_.starts_with("[^") ? 2 : 1);
    while (!rest_.empty() && rest_[0] != ']') copy_character();
    if (rest_.empty()) throw InputError("has a [ that is not closed");
    copy(1);
  }

  void copy_character() {
    size_t length = 0;
    char32_t character = next_character(rest_, length);
    if (character == '\\' && rest_.size() > 1) {
      character = next_character(rest_, length);
      if (character < 0x80) return copy_escape(static_cast<char>(character));
    } else if (character == '\\') {
      throw InputError("ends in a backslash");
    }
    if (character < ' ' || character > '~') {
      output_ += fmt::format("\\u{{{:X}}}", uint32_t{character});
      rest_.remove_prefix(length);
    } else {
      copy(length);
    }
  }

  void copy_escape(char letter) {
    const auto among = [letter](std::string_view letters) { return letters.find(letter) != letters.npos; };
    const bool is_word = std::isalnum(static_cast<unsigned char>(letter)) != 0;
    if ((is_word && !among("dDwWsSnrtfvxu0")) || letter < ' ' || letter > '~')
      throw InputError(fmt::format("has the escape \\{}, which is not supported", letter));
    if (!among("xu")) {
      // xgrammar knows only some escaped punctuation by name.
      output_ += is_word ? std::string{'\\', letter} : fmt::format("\\u{{{:X}}}", int{letter});
      rest_.remove_prefix(2);
      return;
    }
    const bool braced = rest_.substr(2).starts_with('{');
    const std::string_view digits =
        braced ? rest_.substr(3, rest_.find('}') - 3) : rest_.substr(2, letter == 'x' ? 2 : 4);
    uint32_t code = UINT32_MAX;
    const size_t length = 2 + digits.size() + (braced ? 2 : 0);
    if (std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr !=
            digits.data() + digits.size() ||
        code > 0x10FFFF || length > rest_.size()) {
      throw InputError(fmt::format("has a malformed \\{} escape", letter));
    }
    output_ += fmt::format("\\u{{{:X}}}", code);
    rest_.remove_prefix(length);
  }

  void add_places(uint64_t places) {
    groups_.back().places += places;
    if (groups_.back().places > kMaxWrittenOut)
      throw InputError(
          fmt::format("is over {} characters long once its repetitions are written out", kMaxWrittenOut));
  }

  void copy(size_t length) {
    output_ += rest_.substr(0, length);
    rest_.remove_prefix(length);
  }

  std::string_view rest_;
  std::string output_;
  std::vector<Group> groups_ = {{}};
  Group last_;  // What a repetition would repeat.
  bool at_start_ = true;
  bool at_end_ = false;
};

// The length of the quoted text, class, Lark pattern or comment at the start of `text`.
size_t literal_length(std::string_view text) {
  if (text[0] == '#' || text.starts_with("//")) return std::min(text.find('\n'), text.size());
  const char close = text[0] == '[' ? ']' : text[0];
  size_t length = 1;
  while (length < text.size() && text[length] != close) length += text[length] == '\\' ? 2 : 1;
  return std::min(length + 1, text.size());
}

}  // namespace

std::string screen_pattern(std::string_view pattern) {
  require_utf8(pattern, "the pattern");
  return PatternScreen(pattern).run();
}

void screen_grammar(std::string_view grammar) {
  if (grammar.find('\0') != grammar.npos) throw InputError("holds a NUL character");
  size_t depth = 0;
  while (!grammar.empty()) {
    const char next = grammar[0];
    if (next == '(' && ++depth > kMaxNesting)
      throw InputError(fmt::format("nests deeper than {}", kMaxNesting));
    if (next == ')' && depth > 0) --depth;
    if (next == '{' && count_at(grammar).value_or(0) > kMaxGrammarCount)
      throw InputError(fmt::format("has a repetition count over the limit of {}", kMaxGrammarCount));
    grammar.remove_prefix(next == '"' || next == '[' || next == '/' || next == '#' ? literal_length(grammar)
                                                                                   : 1);
  }
}

std::string choice_grammar(std::span<const std::string> choices) {
  std::vector<std::string> literals;
  for (const std::string& choice : choices) {
    if (choice.find('\0') != choice.npos) throw InputError("holds a NUL character");
    literals.push_back(literal(choice));
  }
  return Ebnf().text(either(literals));
}

}  // namespace lorafleet::text
