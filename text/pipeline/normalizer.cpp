// Unicode's normal forms, Prepend and Replace.
#include "text/pipeline/normalizer.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "text/pipeline/regex.h"
#include "text/pipeline/unicode_versions.h"

namespace lorafleet::text {
namespace {

using Step = std::function<std::string(std::string_view)>;

bool never_normalized(char32_t character) {
  const auto* range = std::ranges::lower_bound(kNeverNormalized, character, {}, &CodePointRange::last);
  return range != std::end(kNeverNormalized) && range->first <= character;
}

int combining_class(int32_t character) { return utf8proc_get_property(character)->combining_class; }

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(std::vector<int32_t>& characters) {
  const auto is_mark = [](int32_t character) { return combining_class(character) != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), is_mark);
    end = std::find_if_not(begin, characters.end(), is_mark);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
  }
}

void decompose(char32_t character, utf8proc_option_t options, std::vector<int32_t>& characters) {
  constexpr int kLongest = 18;  // U+FDFA.
  int32_t parts[kLongest];
  const auto count =
      utf8proc_decompose_char(static_cast<int32_t>(character), parts, kLongest, options, nullptr);
  invariant(count > 0 && count <= kLongest, "a valid character has a decomposition of bounded length");
  characters.insert(characters.end(), parts, parts + count);
}

// Orders and perhaps composes `characters`, and moves them to `text`.
void flush(std::vector<int32_t>& characters, utf8proc_option_t options, std::string& text) {
  order_marks(characters);
  const auto count = utf8proc_normalize_utf32(characters.data(), std::ssize(characters), options);
  for (utf8proc_ssize_t i = 0; i < count; ++i) append_utf8(text, characters[i]);
  characters.clear();
}

std::string to_normal_form(std::string_view text, utf8proc_option_t options) {
  if (count_characters(text) == text.size()) return std::string(text);
  std::string result;
  std::vector<int32_t> characters;
  for (size_t position = 0; position < text.size();) {
    const char32_t character = next_character(text, position);
    if (never_normalized(character)) {
      flush(characters, options, result);
      append_utf8(result, character);
    } else {
      decompose(character, options, characters);
    }
  }
  flush(characters, options, result);
  return result;
}

Step normal_form(int flags) {
  const auto options = static_cast<utf8proc_option_t>(flags | UTF8PROC_STABLE);
  return [options](std::string_view text) { return to_normal_form(text, options); };
}

// Each replacement in a sequence can multiply the text. Unicode's own forms grow it at most 11 times.
void require_proportion(std::string_view result, std::string_view text) {
  constexpr size_t kMaxGrowth = 32;
  if (result.size() > kMaxGrowth * text.size() + 1024)
    throw InputError("the tokenizer's normalizer makes the text over " + std::to_string(kMaxGrowth) +
                     " times as long");
}

Step prepend(const std::string& prefix) {
  return
      [prefix](std::string_view text) { return text.empty() ? std::string() : prefix + std::string(text); };
}

Step replace(const Regex& pattern, const std::string& content) {
  return [pattern, content](std::string_view text) {
    std::string result;
    pattern.partition(text, [&](std::string_view segment, bool is_match) {
      result += is_match ? content : segment;
      require_proportion(result, text);
    });
    return result;
  };
}

Step parse_step(const JsonNode& node) {
  const std::string& type = node["type"].string();
  if (type == "NFC") return normal_form(UTF8PROC_COMPOSE);
  if (type == "NFD") return normal_form(UTF8PROC_DECOMPOSE);
  if (type == "NFKC") return normal_form(UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
  if (type == "NFKD") return normal_form(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  if (type == "Prepend") return prepend(node["prepend"].string());
  if (type == "Replace") return replace(Regex::parse(node["pattern"]), node["content"].string());
  node["type"].refuse("normalizer");
}

}  // namespace

Normalizer::Normalizer(const JsonNode& stage) {
  for (const JsonNode& node : flatten_sequence(stage, "normalizers")) steps_.push_back(parse_step(node));
}

std::string Normalizer::normalize(std::string_view text) const {
  std::string result(text);
  for (const Step& step : steps_) {
    result = step(result);
    require_proportion(result, text);
  }
  return result;
}

}  // namespace lorafleet::text
