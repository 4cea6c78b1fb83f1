// Reads a tokenizer's files, with errors that name the file and the field.
#include "text/json_file.h"

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "config/error.h"
#include "text/utf8.h"

namespace lorafleet::text {
namespace {

constexpr uint64_t kMaxIndex = 1 << 22;

}  // namespace

std::string read_text_file(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    throw NotFoundError(fmt::format("{} does not exist or is not a file", path.string()));
  }
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError(fmt::format("{} cannot be read", path.string()));
  std::ostringstream content;
  content << file.rdbuf();
  require_utf8(content.view(), path.string());
  return std::move(content).str();
}

struct JsonNode::File {
  std::string path;
  nlohmann::json root;  // Not ordered_json, whose linear search would make reading a vocabulary quadratic.
};

JsonNode JsonNode::parse(const std::string& place, std::string_view text) {
  try {
    auto file = std::make_shared<const File>(File{place, nlohmann::json::parse(text)});
    return {file, &file->root, "the top level"};
  } catch (const nlohmann::json::exception& error) {
    throw InputError(fmt::format("{} is not valid JSON: {}", place, error.what()));
  }
}

JsonNode JsonNode::absent(const std::string& place) {
  return {std::make_shared<const File>(File{place, nullptr}), nullptr, "the file"};
}

std::string JsonNode::scalar_text() const {
  return present() && value_->is_primitive() ? value_->dump() : "";
}

bool JsonNode::present() const { return value_ != nullptr && !value_->is_null(); }
bool JsonNode::has(std::string_view key) const { return is_object() && value_->contains(key); }
bool JsonNode::is_string() const { return present() && value_->is_string(); }
bool JsonNode::is_array() const { return present() && value_->is_array(); }
bool JsonNode::is_object() const { return present() && value_->is_object(); }

JsonNode JsonNode::operator[](std::string_view key) const {
  if (present() && !is_object()) fail_type("an object");
  return {file_, has(key) ? &*value_->find(key) : nullptr, std::string(key)};
}

std::vector<JsonNode> JsonNode::elements() const {
  if (!present()) return {};
  if (!is_array()) fail_type("an array");
  std::vector<JsonNode> nodes;
  nodes.reserve(value_->size());
  for (const auto& element : *value_) nodes.push_back({file_, &element, key_});
  return nodes;
}

std::vector<JsonNode> JsonNode::members() const {
  if (!present()) return {};
  if (!is_object()) fail_type("an object");
  std::vector<JsonNode> nodes;
  nodes.reserve(value_->size());
  for (const auto& member : value_->items()) nodes.push_back({file_, &member.value(), member.key()});
  return nodes;
}

const std::string& JsonNode::string() const {
  if (!is_string()) fail_type("a string");
  return value_->get_ref<const std::string&>();
}

std::string JsonNode::string_or(std::string_view fallback) const {
  return present() ? string() : std::string(fallback);
}

bool JsonNode::flag_or(bool fallback) const {
  if (!present()) return fallback;
  if (!value_->is_boolean()) fail_type("true or false");
  return value_->get<bool>();
}

double JsonNode::number() const {
  if (!present() || !value_->is_number()) fail_type("a number");
  return value_->get<double>();
}

int32_t JsonNode::index() const {
  if (!present() || !value_->is_number_unsigned() || value_->get<uint64_t>() > kMaxIndex) {
    fail_type(fmt::format("an integer from 0 to {}", kMaxIndex));
  }
  return value_->get<int32_t>();
}

void JsonNode::fail(std::string_view problem) const {
  throw InputError(fmt::format("{}: {}: {}", file_->path, key_, problem));
}

void JsonNode::refuse(std::string_view what) const {
  throw InputError(fmt::format("{}: the {} '{}' is not supported", file_->path, what, string()));
}

void JsonNode::fail_type(std::string_view expected) const {
  const std::string found = !present()               ? "nothing"
                            : value_->is_primitive() ? value_->dump()
                                                     : value_->type_name();
  fail(fmt::format("expected {}, found {}", expected, found));
}

std::vector<JsonNode> flatten_sequence(const JsonNode& stage, std::string_view list_key) {
  constexpr size_t kMaxSteps = 64;  // Steps call one another, so this bounds the stack.
  std::vector<JsonNode> steps;
  std::vector<JsonNode> waiting;
  if (stage.present()) waiting.push_back(stage);
  while (!waiting.empty()) {
    const JsonNode node = waiting.back();
    waiting.pop_back();
    if (node["type"].string() == "Sequence") {
      const std::vector<JsonNode> children = node[list_key].elements();
      waiting.insert(waiting.end(), children.rbegin(), children.rend());
    } else {
      steps.push_back(node);
    }
  }
  if (steps.size() > kMaxSteps)
    stage.fail(fmt::format("has {} steps; the most is {}", steps.size(), kMaxSteps));
  return steps;
}

}  // namespace lorafleet::text
