// Cuts a template into text and the tokens inside tags, with trim_blocks and lstrip_blocks on.
#include "text/jinja/syntax/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/strings/utf8.h"
#include "text/jinja/builtins/strings.h"

namespace lorafleet::text::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789_";
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
constexpr std::string_view kSymbols[] = {"//", "**", "==", "!=", ">=", "<=", "+", "-", "/",
                                         "*",  "%",  "~",  "[",  "]",  "(",  ")", "{", "}",
                                         ">",  "<",  "=",  ".",  ":",  "|",  ","};

bool is_digit_at(std::string_view text, size_t position) {
  return position < text.size() && text[position] >= '0' && text[position] <= '9';
}

size_t skip_over(std::string_view text, std::string_view characters, size_t position) {
  return std::min(text.find_first_not_of(characters, position), text.size());
}

size_t find_tag(std::string_view text) {
  for (size_t brace = text.find('{'); brace != text.npos; brace = text.find('{', brace + 1)) {
    if (text.substr(brace + 1, 1).find_first_of("{%#") == 0) return brace;
  }
  return text.size();
}

// If `text` starts with a block tag that holds only `name`, where its closing "%}" or "-%}" begins.
std::optional<size_t> bare_tag(std::string_view text, std::string_view name) {
  if (!text.starts_with("{%")) return std::nullopt;
  std::string_view rest = text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2);
  rest = strip_space(rest, Side::kLeft);
  if (!rest.starts_with(name)) return std::nullopt;
  rest = strip_space(rest.substr(name.size()), Side::kLeft);
  if (!rest.starts_with("%}") && !rest.starts_with("-%}") && !rest.starts_with("+%}")) return std::nullopt;
  return text.size() - rest.size();
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text(find_tag(rest_));
      if (const std::optional<size_t> close = bare_tag(rest_, "raw")) {
        read_raw(*close);
      } else if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    emit(TokenKind::kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  void skip_space() { take(rest_.size() - strip_space(rest_, Side::kLeft).size()); }
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  // Takes the text before a tag, less the white space that the tag removes.
  void read_text(size_t size) {
    const bool opens_line = at_line_start_;
    std::string_view text = take(size);
    if (rest_.size() > 2 && rest_[2] == '-') {
      text = strip_space(text, Side::kRight);
    } else if (rest_.size() > 2 && rest_[1] != '{' && rest_[2] != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool is_indentation = strip_space(text.substr(line_start), Side::kLeft).empty();
      if (is_indentation && (line_start > 0 || opens_line)) text = text.substr(0, line_start);
    }
    if (!text.empty()) emit(TokenKind::kText, text);
  }

  std::string_view take_opener() { return take(rest_.substr(2, 1).find_first_of("-+") == 0 ? 3 : 2); }

  // Takes `closer`, with any sign before it and the white space that it removes, if that comes next.
  bool take_closer(std::string_view closer) {
    const bool trims = closer != "}}";
    const bool has_sign = rest_.starts_with('-') || (trims && rest_.starts_with('+'));
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(closer)) return false;
    const char first = take(has_sign ? 3 : 2)[0];
    if (first == '-') skip_space();
    if (!has_sign && trims && rest_.starts_with('\n')) take(1);
    return true;
  }

  void skip_comment() {
    take_opener();
    const size_t close = rest_.find("#}");
    if (close == rest_.npos) fail_at(line_, "a comment is not closed");
    take(close > 0 && (rest_[close - 1] == '-' || rest_[close - 1] == '+') ? close - 1 : close);
    take_closer("#}");
  }

  void read_raw(size_t close) {
    take(close);
    // The newline after this tag is kept.
    if (rest_.starts_with("%}")) {
      take(2);
    } else {
      take_closer("%}");
    }
    for (size_t tag = rest_.find("{%"); tag != rest_.npos; tag = rest_.find("{%", tag + 1)) {
      if (const std::optional<size_t> end = bare_tag(rest_.substr(tag), "endraw")) {
        read_text(tag);
        take(*end);
        take_closer("%}");
        return;
      }
    }
    fail_at(line_, "'raw' has no 'endraw'");
  }

  void read_tag() {
    const int first_line = line_;
    const std::string_view opener = take_opener().substr(0, 2);
    const std::string_view closer = opener == "{{" ? "}}" : "%}";
    emit(opener == "{{" ? TokenKind::kOutputBegin : TokenKind::kBlockBegin, opener);
    open_braces_ = 0;
    for (skip_space(); open_braces_ > 0 || !take_closer(closer); skip_space()) {
      if (rest_.empty()) fail_at(first_line, fmt::format("'{}' is not closed", opener));
      read_token();
    }
    tokens_.push_back({TokenKind::kTagEnd, std::string(closer), tokens_.back().line});
  }

  void read_token() {
    if (is_digit_at(rest_, 0)) return read_number();
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    if (const size_t size = skip_over(rest_, kNameCharacters, 0)) return emit(TokenKind::kName, take(size));
    for (const std::string_view symbol : kSymbols) {
      if (!rest_.starts_with(symbol)) continue;
      if (symbol == "{") ++open_braces_;
      if (symbol == "}") --open_braces_;
      return emit(TokenKind::kSymbol, take(symbol.size()));
    }
    fail_at(line_, fmt::format("unexpected character '{}'", rest_.substr(0, inspect_utf8(rest_).size)));
  }

  void read_number() {
    const size_t whole = skip_over(rest_, kDigits, 0);
    size_t end = whole;
    const bool is_index = tokens_.back().text == ".";  // As in rows.0.1
    if (!is_index && rest_.substr(end).starts_with('.') && is_digit_at(rest_, end + 1)) {
      end = skip_over(rest_, kDigits, end + 1);
    }
    if (!is_index && rest_.substr(end, 1).find_first_of("eE") == 0) {
      const size_t digits = end + (rest_.substr(end + 1, 1).find_first_of("+-") == 0 ? 2 : 1);
      if (is_digit_at(rest_, digits)) end = skip_over(rest_, kDigits, digits);
    }
    emit(end == whole ? TokenKind::kInteger : TokenKind::kFloat, replace_all(take(end), "_", ""));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    for (std::string_view next = take(1); next != quote; next = take(1)) {
      if (rest_.empty()) fail_at(first_line, "a string is not closed");
      text += next == "\\" ? read_escape() : next;
    }
    emit(TokenKind::kString, text);
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t size = skip_over(rest_.substr(0, 3), "01234567", 0)) return read_code_point(size, 8);
    const char letter = take(1)[0];
    if (letter == '\n') return "";
    if (letter == 'x' || letter == 'u' || letter == 'U')
      return read_code_point(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16);
    if (letter == 'N') fail_at(line_, "the escape \\N is not supported");
    const size_t known = kLetters.find(letter);
    return known == kLetters.npos ? std::string{'\\', letter} : std::string{kMeanings[known]};
  }

  std::string read_code_point(size_t size, int base) {
    const std::string_view digits = take(size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, base).ptr;
    if (digits.size() != size || end != digits.end() || code > 0x10FFFF ||
        (code >= 0xD800 && code < 0xE000)) {
      fail_at(line_, fmt::format("the escape '{}' is not a character", repair_utf8(digits)));
    }
    std::string text;
    append_utf8(text, code);
    return text;
  }

  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  bool at_line_start_ = true;
  int open_braces_ = 0;  // Inside a dict, "}}" does not close the tag.
};

}  // namespace

void fail_at(int line, std::string_view message) { fail(fmt::format("line {}: {}", line, message)); }

std::vector<Token> tokenize(std::string_view source) {
  std::string text = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

}  // namespace lorafleet::text::jinja
