// Split, Digits, Punctuation, ByteLevel and Metaspace, each as one or more small steps.
#include "text/pipeline/pre_tokenizer.h"

#include "base/strings/utf8.h"
#include "text/pipeline/byte_alphabet.h"
#include "text/pipeline/regex.h"

namespace lorafleet::text {
namespace {

using SplitStep = std::function<void(Word, const WordSink&)>;

// What ByteLevel splits by: tokenizer.json does not spell it out.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };
enum class Delimiter { kMatch, kGap };

Behavior parse_behavior(const JsonNode& node) {
  const std::string& name = node.string();
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  node.refuse("split behavior");
}

bool joins_previous(Behavior behavior, bool is_delimiter, bool follows_delimiter) {
  if (behavior == Behavior::kMergedWithPrevious) return is_delimiter && !follows_delimiter;
  if (behavior == Behavior::kMergedWithNext) return !is_delimiter && follows_delimiter;
  return behavior == Behavior::kContiguous && is_delimiter == follows_delimiter;
}

SplitStep split_by(const Regex& pattern, Behavior behavior, Delimiter delimiter = Delimiter::kMatch) {
  return [=](Word whole, const WordSink& sink) {
    std::string_view word = whole.text.substr(0, 0);
    bool follows_delimiter = false;
    const auto emit = [&] {
      if (word.empty() || (behavior == Behavior::kRemoved && follows_delimiter)) return;
      sink({word, whole.opens_input && word.data() == whole.text.data()});
    };
    pattern.partition(whole.text, [&](std::string_view segment, bool is_match) {
      const bool is_delimiter = is_match == (delimiter == Delimiter::kMatch);
      if (joins_previous(behavior, is_delimiter, follows_delimiter)) {
        word = {word.data(), word.size() + segment.size()};
      } else {
        emit();
        word = segment;
      }
      follows_delimiter = is_delimiter;
    });
    emit();
  };
}

SplitStep mark_spaces(const std::string& mark, PrependScheme scheme) {
  return [=](Word word, const WordSink& sink) {
    std::string text = replace_all(word.text, " ", mark);
    const bool wanted =
        scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && word.opens_input);
    if (wanted && !text.starts_with(mark)) text.insert(0, mark);
    sink({text, word.opens_input});
  };
}

void spell_bytes(Word word, const WordSink& sink) {
  std::string spelled;
  for (const char byte : word.text) append_utf8(spelled, kByteToCharacter[static_cast<unsigned char>(byte)]);
  sink({spelled, word.opens_input});
}

void add_steps(const JsonNode& node, std::vector<SplitStep>& steps) {
  const std::string& type = node["type"].string();
  if (type == "Split") {
    const Delimiter delimiter = node["invert"].flag_or(false) ? Delimiter::kGap : Delimiter::kMatch;
    steps.push_back(split_by(Regex::parse(node["pattern"]), parse_behavior(node["behavior"]), delimiter));
  } else if (type == "Digits") {
    const bool individual = node["individual_digits"].flag_or(false);
    steps.push_back(split_by(Regex(R"(\p{N})"), individual ? Behavior::kIsolated : Behavior::kContiguous));
  } else if (type == "Punctuation") {
    const Behavior behavior =
        node["behavior"].present() ? parse_behavior(node["behavior"]) : Behavior::kIsolated;
    steps.push_back(split_by(Regex(R"([\p{P}$+<=>^`|~])"), behavior));
  } else if (type == "ByteLevel") {
    if (node["add_prefix_space"].flag_or(true)) steps.push_back(mark_spaces(" ", PrependScheme::kAlways));
    if (node["use_regex"].flag_or(true)) steps.push_back(split_by(Regex(kGpt2Pattern), Behavior::kIsolated));
    steps.emplace_back(spell_bytes);
  } else if (type == "Metaspace") {
    const std::string& mark = node["replacement"].string();
    steps.push_back(mark_spaces(mark, parse_prepend_scheme(node)));
    if (node["split"].flag_or(true))
      steps.push_back(split_by(Regex::literal(mark), Behavior::kMergedWithNext));
  } else {
    node["type"].refuse("pre-tokenizer");
  }
}

}  // namespace

PrependScheme parse_prepend_scheme(const JsonNode& metaspace) {
  if (count_characters(metaspace["replacement"].string()) != 1) metaspace["replacement"].refuse("space mark");
  if (!metaspace["add_prefix_space"].flag_or(true)) return PrependScheme::kNever;
  const std::string name = metaspace["prepend_scheme"].string_or("always");
  if (name == "always") return PrependScheme::kAlways;
  if (name == "first") return PrependScheme::kFirst;
  if (name == "never") return PrependScheme::kNever;
  metaspace["prepend_scheme"].refuse("prepend scheme");
}

PreTokenizer::PreTokenizer(const JsonNode& stage) {
  for (const JsonNode& node : flatten_sequence(stage, "pretokenizers")) add_steps(node, steps_);
}

void PreTokenizer::run_step(size_t step, Word word, const WordSink& sink) const {
  if (step == steps_.size()) return sink(word);
  const auto next = [&](Word part) { run_step(step + 1, part, sink); };
  steps_[step](word, std::cref(next));  // By reference, which spares an allocation a word.
}

}  // namespace lorafleet::text
