// One machine for all formats, which follows their CallSpelling.
#include "text/tools/call_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

namespace lorafleet::text {
namespace {

constexpr size_t kMaxHeadBytes = 512;

enum class Match : uint8_t { kNo, kSoFar, kWhole };

bool is_among(char byte, std::string_view bytes) { return bytes.find(byte) != bytes.npos; }
bool is_space(char byte) { return is_among(byte, " \n\r\t"); }

void skip_spaces(std::string_view& text) {
  while (!text.empty() && is_space(text[0])) text.remove_prefix(1);
}

// Removes white space and then `word` from the start of `text`, if it is there whole.
Match take_word(std::string_view& text, std::string_view word) {
  skip_spaces(text);
  skip_spaces(word);
  if (!text.starts_with(word)) return word.starts_with(text) ? Match::kSoFar : Match::kNo;
  text.remove_prefix(word.size());
  return Match::kWhole;
}

// `start` is one of unmarked_starts().
Match match_start(std::string_view text, std::string_view start) {
  if (is_space(text[0]) || text.size() > kMaxHeadBytes) return Match::kNo;
  Match match = Match::kWhole;
  for (size_t at = 0, end = 0; at < start.size() && match == Match::kWhole; at = end + 1) {
    end = std::min(start.find(' ', at), start.size());
    match = take_word(text, start.substr(at, end - at));
  }
  return match;
}

std::string_view take_name(std::string_view& text) {
  const auto fits = [](char byte) {
    return std::isalnum(static_cast<unsigned char>(byte)) != 0 || is_among(byte, "_-.:/");
  };
  const std::string_view name(text.begin(), std::ranges::find_if_not(text, fits));
  text.remove_prefix(name.size());
  return name;
}

// Reads what comes before a call's arguments, or before the inside of its object.
Match match_head(std::string_view head, const CallSpelling& spelling, std::string& name) {
  Match match = take_word(head, spelling.list_opening);
  if (match != Match::kSoFar) match = take_word(head, spelling.call_opening);
  if (match != Match::kWhole) return match;
  if (spelling.body == CallBody::kObject) return take_word(head, "{");
  skip_spaces(head);
  name = take_name(head);
  if (name.empty() && !head.empty()) return Match::kNo;
  if (!spelling.id_marker.empty()) {
    match = take_word(head, spelling.id_marker);
    if (match == Match::kSoFar) return match;
    if (match == Match::kWhole) take_name(head);
  }
  if (spelling.numbered) name = name.substr(0, name.rfind(':'));
  return take_word(head, spelling.after_name.empty() ? "<" : spelling.after_name);
}

std::optional<std::string> decoded_string(const std::string& json) {
  if (!json.starts_with('"')) return std::nullopt;
  const auto value = nlohmann::ordered_json::parse(json, nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

}  // namespace

CallParser::ValueScan::Step CallParser::ValueScan::take(char byte) {
  const bool first = !std::exchange(started, true);
  if (in_string) {
    if (!std::exchange(escaped, false)) {
      escaped = byte == '\\';
      in_string = byte != '"';
    }
    return in_string || depth > 0 ? Step::kInside : Step::kLast;
  }
  // JSON has no < outside its strings, so a closing tag ends arguments that lack a brace.
  if (byte == '<') return Step::kBroken;
  if (depth == 0 && (is_space(byte) || is_among(byte, ",}]"))) return first ? Step::kBroken : Step::kPast;
  in_string = byte == '"';
  if (byte == '{' || byte == '[') ++depth;
  if ((byte == '}' || byte == ']') && --depth == 0) return Step::kLast;
  return Step::kInside;
}

void CallParser::push(std::string_view piece) {
  for (const char byte : piece) {
    while (!take(byte)) {
    }
  }
}

void CallParser::finish() {
  if (state_ != State::kText && state_ != State::kDone) give_up();
  held_ += std::exchange(marker_, {});
  if (state_ == State::kText && !after_call_) release();
  state_ = State::kDone;
}

bool CallParser::take(char byte) {
  switch (state_) {
    case State::kText:
      take_text(byte);
      return true;
    case State::kHead:
      return take_head(byte);
    case State::kOtherArguments:
      if (std::visit([&](auto& reader) { return reader.take(byte, reply_.calls.back().arguments); },
                     draft_.reader))
        end_call();
      return true;
    case State::kKey:
      return take_key(byte);
    case State::kValue:
      return take_value(byte);
    case State::kDone:
      return true;
    case State::kColon:
    case State::kComma:
      break;
  }
  if (byte == (state_ == State::kColon ? ':' : ',')) {
    state_ = state_ == State::kColon ? State::kValue : State::kKey;
  } else if (state_ == State::kComma && byte == '}' && announce()) {
    end_call();
    return true;
  } else if (!is_space(byte)) {
    give_up();
    return false;
  }
  held_ += byte;
  return true;
}

void CallParser::take_text(char byte) {
  marker_ += byte;
  if (follow_marker()) return;
  // Its first byte is text, and the rest may still begin a marker.
  const std::string bytes = std::exchange(marker_, {});
  held_ += bytes[0];
  if (!is_space(bytes[0])) release();
  push(std::string_view(bytes).substr(1));
}

// Acts on `marker_` if it is whole. Returns false if it can become no marker.
bool CallParser::follow_marker() {
  bool possible = false;
  const auto is = [&](std::string_view marker) {
    possible = possible || marker.starts_with(marker_);
    return marker == marker_;
  };
  const bool at_start = reply_.text.empty();
  const bool may_open = !has_plain_opening(syntax_.format) && (at_start || !syntax_.only_at_start);
  if (in_section_ && (is(spelling_.call_closing) || is(spelling_.closing))) {
    in_section_ = marker_ != spelling_.closing;
    held_.clear();
    marker_.clear();
  } else if ((may_open && is(spelling_.opening)) || (in_section_ && is(spelling_.separator))) {
    open_call(true, "");
  } else if (in_section_ && is(spelling_.call_opening)) {
    open_call(true, spelling_.call_opening);
  } else if (at_start && reply_.calls.empty()) {
    for (const std::string& start : starts_) {
      const Match match = match_start(marker_, start);
      possible = possible || match != Match::kNo;
      if (match != Match::kWhole) continue;
      const std::string bytes = std::exchange(marker_, {});
      if (has_plain_opening(syntax_.format)) marker_ = spelling_.opening;
      const std::string_view head = std::string_view(bytes).substr(marker_.size());
      open_call(false, "");
      push(head);
      break;
    }
  }
  return possible;
}

void CallParser::open_call(bool marked, std::string_view head) {
  held_ += std::exchange(marker_, {});
  draft_ = {.marked = marked, .value = std::string(head)};
  state_ = State::kHead;
}

bool CallParser::take_head(char byte) {
  draft_.value += byte;
  const Match match = match_head(draft_.value, spelling_, draft_.name);
  if (match == Match::kNo || draft_.value.size() > kMaxHeadBytes) {
    give_up();
    return false;
  }
  held_ += byte;
  if (match != Match::kWhole) return true;
  draft_.value.clear();
  state_ = State::kKey;
  if (spelling_.body != CallBody::kObject) begin_arguments();
  return true;
}

void CallParser::begin_arguments() {
  draft_.bare = true;
  draft_.member = Member::kArguments;
  state_ = State::kValue;
  if (spelling_.body == CallBody::kJson) return;
  draft_.has_arguments = true;
  draft_.arguments = "{";
  if (!announce()) return give_up();
  state_ = State::kOtherArguments;
  if (spelling_.body == CallBody::kGemma) draft_.reader = GemmaArguments();
  if (spelling_.body != CallBody::kXml) return;
  static const TextKeys none;
  const auto keys = syntax_.text_parameters.find(draft_.name);
  draft_.reader = XmlArguments(spelling_, keys == syntax_.text_parameters.end() ? none : keys->second);
  if (spelling_.after_name.empty()) take('<');  // It ended the name.
}

bool CallParser::take_key(char byte) {
  const bool between = !draft_.scan.started;
  if (between && byte != '"' && !is_space(byte)) {
    give_up();
    return false;
  }
  held_ += byte;
  if (between && byte != '"') return true;
  draft_.value += byte;
  if (draft_.scan.take(byte) == ValueScan::Step::kInside) return true;
  const std::string key = std::exchange(draft_.value, {});
  draft_.scan = {};
  draft_.member = Member::kOther;
  if (key == R"("name")" && draft_.name.empty()) draft_.member = Member::kName;
  if ((key == R"("arguments")" || key == R"("parameters")") && !draft_.has_arguments)
    draft_.member = Member::kArguments;
  state_ = State::kColon;
  return true;
}

bool CallParser::take_value(char byte) {
  if (!draft_.scan.started && is_space(byte)) {
    held_ += byte;
    return true;
  }
  if (draft_.member == Member::kArguments && !draft_.scan.started) {
    draft_.has_arguments = true;
    if (byte == '{') announce();
  }
  const ValueScan::Step step = draft_.scan.take(byte);
  const bool used = step == ValueScan::Step::kInside || step == ValueScan::Step::kLast;
  if (used && draft_.announced && draft_.member == Member::kArguments) {
    reply_.calls.back().arguments += byte;
  } else if (used) {
    draft_.value += byte;
    held_ += byte;
  }
  if (step == ValueScan::Step::kBroken || (step != ValueScan::Step::kInside && !end_value())) give_up();
  return used;
}

bool CallParser::end_value() {
  const std::string value = std::exchange(draft_.value, {});
  draft_.scan = {};
  state_ = State::kComma;
  if (draft_.member == Member::kName) {
    draft_.name = decoded_string(value).value_or("");
    return !draft_.name.empty();
  }
  // Some models write the arguments as a string of JSON.
  if (draft_.member == Member::kArguments && value != "null")
    draft_.arguments = decoded_string(value).value_or(value);
  if (draft_.bare && draft_.announced) end_call();
  return true;
}

bool CallParser::announce() {
  if (draft_.announced) return true;
  const bool declared = std::ranges::count(syntax_.names, draft_.name) > 0;
  if (draft_.name.empty() || (!draft_.marked && !declared)) return false;
  // An answer such as {"name": "search", "age": 3} is no call.
  if (!draft_.marked && !draft_.has_arguments) return false;
  reply_.calls.push_back({draft_.name, draft_.arguments});
  return draft_.announced = true;
}

void CallParser::end_call() {
  if (std::string& arguments = reply_.calls.back().arguments; arguments.empty()) arguments = "{}";
  held_.clear();
  draft_ = {};
  after_call_ = in_section_ = true;
  state_ = syntax_.only_one ? State::kDone : State::kText;
}

void CallParser::give_up() {
  if (draft_.announced) return end_call();
  release();
  state_ = State::kText;
}

void CallParser::release() {
  reply_.text += std::exchange(held_, {});
  after_call_ = in_section_ = false;
}

}  // namespace lorafleet::text
