// Neither checks much: a grammar has shaped the text, and the finished arguments are validated.
#include "text/tools/argument_readers.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace lorafleet::text {
namespace {

std::string quoted_json(std::string_view text) {
  return nlohmann::ordered_json(text).dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

std::string_view as_json_constant(std::string_view word) {
  return word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
}

void add_key(std::string_view key, std::string& json) {
  json += (json.size() > 1 ? ", " : "") + quoted_json(key) + ": ";
}

}  // namespace

bool XmlArguments::take(char byte, std::string& json) {
  const bool awaits_mark = state_ == State::kBetween || state_ == State::kBeforeValue;
  if (awaits_mark && held_.empty() && (byte == ' ' || byte == '\n')) return false;
  held_ += byte;
  if (state_ == State::kBetween) {
    if (held_ == marks_.key_opening) {
      held_.clear();
      state_ = State::kKey;
    } else if (held_ == closing_ ||
               (!closing_.starts_with(held_) && !marks_.key_opening.starts_with(held_))) {
      json += '}';
      return true;
    }
  } else if (state_ == State::kKey && held_.ends_with(marks_.key_closing)) {
    key_ = held_.substr(0, held_.size() - marks_.key_closing.size());
    held_.clear();
    state_ = marks_.value_opening.empty() ? State::kValue : State::kBeforeValue;
  } else if (state_ == State::kBeforeValue && held_.size() == marks_.value_opening.size()) {
    held_.clear();
    state_ = State::kValue;
  } else if (state_ == State::kValue && held_.ends_with(marks_.value_closing)) {
    std::string_view value = std::string_view(held_).substr(0, held_.size() - marks_.value_closing.size());
    if (value.starts_with(marks_.padding)) value.remove_prefix(marks_.padding.size());
    if (value.ends_with(marks_.padding)) value.remove_suffix(marks_.padding.size());
    add_key(key_, json);
    json += json_of(value);
    held_.clear();
    state_ = State::kBetween;
  }
  return false;
}

std::string XmlArguments::json_of(std::string_view value) const {
  const std::string_view constant = as_json_constant(value);
  const auto known = text_keys_->find(key_);
  const bool is_text = known != text_keys_->end()
                           ? !known->second || constant != "null"
                           : value.starts_with('"') || !nlohmann::ordered_json::accept(constant);
  return is_text ? quoted_json(value) : std::string(constant);
}

bool GemmaArguments::take(char byte, std::string& json) {
  if (!in_string_ && held_.empty() && std::isspace(static_cast<unsigned char>(byte)) != 0) return false;
  held_ += byte;
  if (held_.ends_with(kGemmaQuote)) {
    held_.resize(held_.size() - kGemmaQuote.size());
    in_string_ = !in_string_;
    if (!in_string_ && !in_key_) json += quoted_json(std::exchange(held_, {}));
    return false;
  }
  if (in_string_ || std::string_view(in_key_ ? ":}" : ",{}[]").find(byte) == std::string_view::npos)
    return false;

  const std::string word = std::exchange(held_, {});
  const std::string_view before =
      std::string_view(word).substr(0, word.find_last_not_of(" \n\r\t", word.size() - 2) + 1);
  if (word.size() > 1) json += byte == ':' ? quoted_json(before) : std::string(as_json_constant(before));
  json += byte;
  if (byte == ':' || byte == ',') json += ' ';
  if (byte == '{' || byte == '[') open_ += byte;
  if (byte == '}' || byte == ']') open_.pop_back();
  in_key_ = open_.ends_with('{') && (byte == '{' || byte == ',');
  return open_.empty();
}

bool PythonArguments::take(char byte, std::string& json) {
  if (quote_ != 0) {
    take_quoted(byte, json);
    return false;
  }
  const bool is_space = byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
  if (in_key_ && byte == '=') {
    add_key(std::exchange(word_, {}), json);
    in_key_ = false;
    return false;
  }
  if (in_key_ ? byte != ')' : std::isalpha(static_cast<unsigned char>(byte)) != 0) {
    if (!is_space || !word_.empty()) word_ += byte;
    return false;
  }
  json += as_json_constant(std::exchange(word_, {}));
  if (byte == ')' && depth_ == 0) {
    json += '}';
    return true;
  }
  if (byte == '"' || byte == '\'') quote_ = byte;
  if (byte == '[' || byte == '{') ++depth_;
  if (byte == ']' || byte == '}') --depth_;
  in_key_ = byte == ',' && depth_ == 0;
  if (!in_key_ && (!is_space || depth_ > 0)) json += quote_ != 0 ? '"' : byte;
  return false;
}

void PythonArguments::take_quoted(char byte, std::string& json) {
  if (std::exchange(escaped_, false)) {
    json += byte == '\'' ? std::string{byte} : std::string{'\\', byte};
  } else if (byte == '\\') {
    escaped_ = true;
  } else if (byte == quote_) {
    json += '"';
    quote_ = 0;
  } else {
    json += byte == '"' ? std::string{'\\', byte} : std::string{byte};
  }
}

}  // namespace lorafleet::text
