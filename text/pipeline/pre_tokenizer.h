// Cuts normalized text into words, which no merge may cross.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "text/json_file.h"

namespace lorafleet::text {

struct Word {
  std::string_view text;  // Not empty; valid during the call that is given it.
  bool opens_input;       // Nothing precedes it, not even an added token.
};

using WordSink = std::function<void(Word)>;

// Where Metaspace puts a leading space.
enum class PrependScheme { kAlways, kFirst, kNever };
PrependScheme parse_prepend_scheme(const JsonNode& metaspace);

class PreTokenizer {
 public:
  explicit PreTokenizer(const JsonNode& stage);

  void split(Word whole, const WordSink& sink) const { run_step(0, whole, sink); }

 private:
  void run_step(size_t step, Word word, const WordSink& sink) const;

  std::vector<std::function<void(Word, const WordSink&)>> steps_;
};

}  // namespace lorafleet::text
