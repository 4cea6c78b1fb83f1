// One machine for all formats: they differ in their markers, and agree on a call's object.
#include "text/tools/call_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "text/tools/markers.h"

namespace lorafleet::text {
namespace {

constexpr size_t kMaxBareNameBytes = 256;

bool is_among(char byte, std::string_view bytes) { return bytes.find(byte) != bytes.npos; }
bool is_space(char byte) { return is_among(byte, " \n\r\t"); }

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
  if (state_ == State::kText && !after_call_) release();
  state_ = State::kDone;
}

bool CallParser::take(char byte) {
  switch (state_) {
    case State::kText:
      return take_text(byte);
    case State::kOpened:
      return take_opened(byte);
    case State::kBareName:
      return take_bare_name(byte);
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

bool CallParser::take_text(char byte) {
  const CallFormat format = syntax_.format;
  const bool at_start = reply_.text.empty();
  const std::string marker = held_.substr(held_.size() - marker_bytes_) + byte;
  const std::string_view opening = opening_marker(format);
  const bool may_open = (at_start || !syntax_.only_at_start) && opening.starts_with(marker);
  const bool may_close = after_call_ && format == CallFormat::kHermes && kHermesClosing.starts_with(marker);
  if (may_open || may_close) {
    held_ += byte;
    ++marker_bytes_;
    if (marker == opening) {
      draft_ = {.marked = true};
      state_ = State::kOpened;
    }
    if (marker == kHermesClosing) held_.clear();
    if (marker == opening || marker == kHermesClosing) marker_bytes_ = 0;
    return true;
  }
  if (marker_bytes_ > 0) {  // No marker holds its own first byte twice.
    release();
    return false;
  }
  held_ += byte;
  if (byte == '{' && (after_call_ || (at_start && format == CallFormat::kLlama3))) {
    draft_ = {};
    state_ = State::kKey;
  } else if (!is_space(byte) && !(after_call_ && is_among(byte, ",;]"))) {
    release();
  }
  return true;
}

bool CallParser::take_opened(char byte) {
  if (byte == '{') {
    state_ = State::kKey;
  } else if (!is_space(byte) && byte != '[') {
    if (!is_mistral(syntax_.format)) {
      give_up();
    } else {
      state_ = State::kBareName;
    }
    return false;
  }
  held_ += byte;
  return true;
}

// NAME, then perhaps [CALL_ID]ID, then perhaps [ARGS], up to the arguments' brace.
bool CallParser::take_bare_name(char byte) {
  std::string& head = draft_.value;
  if (byte == '{') {
    draft_.name = head.substr(0, head.find('['));
    draft_.bare = true;
    draft_.member = Member::kArguments;
    head.clear();
    state_ = State::kValue;
    return false;
  }
  const bool fits = std::isalnum(static_cast<unsigned char>(byte)) != 0 || is_among(byte, "_-.:/[]");
  if (!fits || head.size() == kMaxBareNameBytes) {
    give_up();
    return false;
  }
  head += byte;
  held_ += byte;
  return true;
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
  if (!draft_.marked && !after_call_ && !draft_.has_arguments) return false;
  reply_.calls.push_back({draft_.name, draft_.arguments});
  return draft_.announced = true;
}

void CallParser::end_call() {
  if (std::string& arguments = reply_.calls.back().arguments; arguments.empty()) arguments = "{}";
  held_.clear();
  draft_ = {};
  after_call_ = true;
  state_ = syntax_.only_one ? State::kDone : State::kText;
}

void CallParser::give_up() {
  if (draft_.announced) return end_call();
  release();
  state_ = State::kText;
}

void CallParser::release() {
  reply_.text += std::exchange(held_, {});
  marker_bytes_ = 0;
  after_call_ = false;
}

}  // namespace lorafleet::text
