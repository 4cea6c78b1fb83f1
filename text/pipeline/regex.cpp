// Rewrites an Oniguruma pattern so that PCRE2 matches the same text, and runs it.
#include "text/pipeline/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "text/pipeline/unicode_versions.h"

namespace lorafleet::text {
namespace {

// PCRE2's own \s also matches U+180E.
constexpr std::string_view kWhiteSpace =
    R"(\t-\r\x20\x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000})";

// The inside of a character class for \p{name}.
std::string property_members(std::string_view name) {
  std::string members = fmt::format("\\p{{{}}}", name);
  for (const CategoryRange& range : kRecentCharacters) {
    if (name.empty() || !range.category.starts_with(name)) continue;
    members += fmt::format("\\x{{{:X}}}-\\x{{{:X}}}", uint32_t{range.first}, uint32_t{range.last});
  }
  return members;
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string translate() {
    // What fails at the start of a run of spaces fails within it too, and trying that would be quadratic.
    if (rest_.starts_with(R"(\s+)") && rest_.find('|') == rest_.npos)
      output_ = fmt::format(R"((?:\G|(?<![{}])))", kWhiteSpace);
    while (!rest_.empty()) {
      if (rest_[0] == '\\' && rest_.size() > 1) {
        translate_escape();
      } else {
        copy_character();
      }
    }
    return output_;
  }

 private:
  void copy_character() {
    if (in_class_ && rest_[0] == '[') refuse("a nested character class");
    if (in_class_ && rest_.starts_with("&&")) refuse("&&");
    // In Oniguruma, {1,3}+ repeats the interval, {,3} is an interval, and the m flag is PCRE2's s.
    for (const std::string_view construct : {"}+", "{,", "(?m"}) {
      if (!in_class_ && rest_.starts_with(construct)) refuse(construct);
    }
    if (rest_[0] == '[' || rest_[0] == ']') in_class_ = rest_[0] == '[';
    output_ += take(1);
  }

  void translate_escape() {
    const std::string_view escape = take(2);
    const auto letter = static_cast<unsigned char>(escape[1]);
    const bool negated = std::isupper(letter) != 0;
    if (letter == 's' || letter == 'S') {
      append_set(kWhiteSpace, negated, "White_Space");
    } else if (letter == 'd' || letter == 'D') {
      append_set(property_members("Nd"), negated, "Nd");
    } else if (letter == 'p' || letter == 'P') {
      const std::string_view name = take_braced(escape);
      append_set(property_members(name), negated, name);
    } else if (letter == 'u') {
      output_ += fmt::format("\\x{{{}}}", take(4));
    } else if (letter == 'x' && rest_.starts_with('{')) {
      output_ += fmt::format("\\x{{{}}}", take_braced(escape));
    } else if (letter == 'v') {
      output_ += "\\x0B";
    } else if (std::isalpha(letter) != 0 && std::string_view("tnrfxAzZ").find(escape[1]) == escape.npos) {
      refuse(escape);
    } else {
      output_ += escape;
    }
  }

  void append_set(std::string_view members, bool negated, std::string_view property) {
    if (!in_class_) {
      output_ += fmt::format("[{}{}]", negated ? "^" : "", members);
    } else if (negated) {
      output_ += fmt::format("\\P{{{}}}", property);
    } else {
      output_ += members;
    }
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_braced(std::string_view escape) {
    const size_t close = rest_.find('}');
    if (!rest_.starts_with('{') || close == rest_.npos) refuse(escape);
    return take(close + 1).substr(1, close - 1);
  }

  [[noreturn]] void refuse(std::string_view construct) const {
    throw InputError(
        fmt::format("the tokenizer's pattern '{}' uses {}, which is not supported", pattern_, construct));
  }

  std::string_view pattern_;
  std::string_view rest_;
  std::string output_;
  bool in_class_ = false;
};

// PCRE2's own limit starts anew at each place of the text, and does not count the characters that a
// repetition runs over. So a callout before each item of the pattern charges one step, and the distance
// moved.
struct Budget {
  static constexpr int64_t kStepsPerByte = 256;  // The patterns of real models take under 100.
  static constexpr int64_t kLeastSteps = 4096;

  static int charge(pcre2_callout_block* callout, void* data) {
    Budget& budget = *static_cast<Budget*>(data);
    const auto position = static_cast<int64_t>(callout->current_position);
    budget.steps -= 1 + std::max<int64_t>(position - budget.position, 0);
    budget.position = position;
    return budget.steps < 0 ? PCRE2_ERROR_CALLOUT : 0;
  }

  int64_t steps = 0;
  int64_t position = 0;
};

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string describe_error(int code) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(code, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string translated = "(*LF)" + Translator(pattern).translate();
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_AUTO_CALLOUT, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code_) {
    throw InputError(
        fmt::format("the tokenizer's pattern '{}' is malformed: {}", pattern, describe_error(error)));
  }
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where this fails, PCRE2 interprets the pattern.
}

Regex Regex::literal(std::string_view text) {
  std::string pattern;
  for (size_t position = 0; position < text.size();) {
    pattern += fmt::format("\\x{{{:X}}}", uint32_t{next_character(text, position)});
  }
  return Regex(pattern);
}

Regex Regex::parse(const JsonNode& pattern) {
  return pattern.has("Regex") ? Regex(pattern["Regex"].string()) : literal(pattern["String"].string());
}

void Regex::partition(std::string_view text, const Visitor& visit) const {
  if (text.empty()) return;
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const Owned<pcre2_match_context> context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !context) throw std::bad_alloc();
  // A long run of spaces is backtracked over once, which the default limit would take for a runaway.
  pcre2_set_match_limit(context.get(), std::numeric_limits<int32_t>::max());
  Budget budget{.steps = Budget::kLeastSteps + Budget::kStepsPerByte * std::ssize(text)};
  pcre2_set_callout(context.get(), Budget::charge, &budget);
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());

  size_t done = 0;
  for (uint32_t options = PCRE2_NO_UTF_CHECK;; options |= PCRE2_NOTEMPTY_ATSTART) {
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                   options, match.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status == PCRE2_ERROR_CALLOUT) {
      throw InputError(fmt::format("the tokenizer's pattern takes over {} steps for each byte of the text",
                                   Budget::kStepsPerByte));
    }
    if (status < 0)
      throw InputError(fmt::format("the text cannot be split into words: {}", describe_error(status)));
    if (found[0] > done) visit(text.substr(done, found[0] - done), false);
    visit(text.substr(found[0], found[1] - found[0]), true);
    done = found[1];
  }
  if (done < text.size()) visit(text.substr(done), false);
}

}  // namespace lorafleet::text
