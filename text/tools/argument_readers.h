// Turn arguments that are not written as JSON into JSON, byte by byte.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "text/tools/call_format.h"

namespace lorafleet::text {

using TextKeys =
    std::map<std::string, bool>;  // The keys whose values are strings, and whether each may be null.

// Each take() appends to `json`, which starts as "{", and returns whether the arguments have ended.

class XmlArguments {
 public:
  // A value of another key than these is a string too, unless it reads as JSON or as Python's constants.
  XmlArguments(const CallSpelling& spelling, const TextKeys& text_keys)
      : closing_(spelling.call_closing), marks_(spelling.xml), text_keys_(&text_keys) {}

  bool take(char byte, std::string& json);

 private:
  enum class State : uint8_t { kBetween, kKey, kBeforeValue, kValue };

  std::string json_of(std::string_view value) const;

  std::string_view closing_;
  XmlMarks marks_;
  const TextKeys* text_keys_;
  State state_ = State::kBetween;
  std::string key_;
  std::string held_;
};

// JSON, but with bare keys, and with strings that stand as they are between kGemmaQuote.
class GemmaArguments {
 public:
  bool take(char byte, std::string& json);

 private:
  bool in_string_ = false;
  std::string open_ = "{";  // The brackets that have not been closed.
  bool in_key_ = true;
  std::string held_;
};

class PythonArguments {
 public:
  bool take(char byte, std::string& json);

 private:
  void take_quoted(char byte, std::string& json);

  bool in_key_ = true;
  char quote_ = 0;
  bool escaped_ = false;
  int depth_ = 0;
  std::string word_;
};

}  // namespace lorafleet::text
