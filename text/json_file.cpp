// Reads a tokenizer's files, with errors that name the file and the field.
#include "text/json_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/strings/utf8.h"

namespace lorafleet::text {
namespace {

constexpr int kMaxIndex = 1 << 22;
constexpr size_t kMaxValues = size_t{4} * kMaxIndex;  // A token, and a merge as a list of two.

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
  lorafleet::Json root;
};

JsonNode JsonNode::parse(const std::string& place, std::string_view text) {
  auto file = std::make_shared<const File>(
      File{place, within(place, [&] { return lorafleet::Json::parse_any(text, kMaxValues); })});
  return {file, &file->root, "the top level"};
}

JsonNode JsonNode::absent(const std::string& place) {
  return {std::make_shared<const File>(File{place}), nullptr, "the file"};
}

std::string JsonNode::scalar_text() const {
  if (is_string()) return fmt::format("{}:{}", string().size(), string());
  return !present() || is_array() || is_object() ? "" : value_->shown();
}

bool JsonNode::present() const { return value_ != nullptr && !is(lorafleet::Json::Kind::kNull); }
bool JsonNode::has(std::string_view key) const { return is_object() && value_->find(key) != nullptr; }

JsonNode JsonNode::operator[](std::string_view key) const {
  if (present() && !is_object()) fail_type("an object");
  return {file_, present() ? value_->find(key) : nullptr, std::string(key)};
}

std::vector<JsonNode> JsonNode::elements() const {
  if (!present()) return {};
  if (!is_array()) fail_type("an array");
  std::vector<JsonNode> nodes;
  for (const lorafleet::Json& element : value_->as_list()) nodes.push_back({file_, &element, key_});
  return nodes;
}

std::vector<JsonNode> JsonNode::members() const {
  if (!present()) return {};
  if (!is_object()) fail_type("an object");
  std::vector<JsonNode> nodes;
  for (const lorafleet::Json& member : value_->as_members()) nodes.push_back({file_, &member, member.key()});
  std::ranges::sort(nodes, {}, &JsonNode::key);
  return nodes;
}

const std::string& JsonNode::string() const {
  if (!is_string()) fail_type("a string");
  return value_->as_text();
}

std::string JsonNode::string_or(std::string_view fallback) const {
  return present() ? string() : std::string(fallback);
}

bool JsonNode::flag_or(bool fallback) const {
  if (present() && !is(lorafleet::Json::Kind::kBool)) fail_type("true or false");
  return present() ? value_->as_bool() : fallback;
}

double JsonNode::number() const {
  if (!is(lorafleet::Json::Kind::kInteger) && !is(lorafleet::Json::Kind::kReal)) fail_type("a number");
  return value_->as_number();
}

int32_t JsonNode::index() const {
  if (!is(lorafleet::Json::Kind::kInteger) || number() < 0 || number() > kMaxIndex)
    fail_type(fmt::format("an integer from 0 to {}", kMaxIndex));
  return static_cast<int32_t>(number());
}

void JsonNode::fail(std::string_view problem) const {
  throw InputError(fmt::format("{}: {}: {}", file_->path, key_, problem));
}

void JsonNode::refuse(std::string_view what) const {
  throw InputError(fmt::format("{}: the {} '{}' is not supported", file_->path, what, string()));
}

void JsonNode::fail_type(std::string_view expected) const {
  const std::string found = !present()    ? "nothing"
                            : is_array()  ? "array"
                            : is_object() ? "object"
                                          : value_->shown();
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
