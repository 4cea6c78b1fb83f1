// Refuses at once what it can. Only a grammar's syntax, and what a grammar costs, wait for a worker's
// compiler.
#include "gateway/request/constraint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "gateway/api/error.h"
#include "text/constraints/pattern.h"
#include "text/constraints/schema_screen.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;
using text::GrammarKind;

constexpr int kMaxSchemaTextDepth = 64;
constexpr std::array<std::string_view, 4> kKinds = {"json", "regex", "choice", "grammar"};

struct Asked {
  std::string_view kind;  // One of kKinds, or "json_object".
  Field field;
};

void find_in_response_format(const Field& format, std::vector<Asked>& asked) {
  if (!format.present()) return;
  const std::string_view type = *format["type"].required().text();
  if (type == "json_object") {
    asked.push_back({"json_object", format});
  } else if (type == "json_schema") {
    const Field described = format["json_schema"].required();
    described["name"].text();
    described["strict"].flag();
    asked.push_back({described["schema"].present() ? "json" : "json_object", described["schema"]});
  } else if (type != "text") {
    format["type"].expected(R"("text", "json_object" or "json_schema")");
  }
}

void find_in_structured_outputs(const Field& outputs, std::vector<Asked>& asked) {
  for (const std::string_view kind : kKinds) {
    if (outputs[kind].present()) asked.push_back({kind, outputs[kind]});
  }
  if (outputs["json_object"].flag().value_or(false)) asked.push_back({"json_object", outputs["json_object"]});
  for (const char* name : {"structural_tag", "whitespace_pattern"}) {
    if (outputs[name].present()) outputs[name].refuse("is not supported");
  }
  if (outputs["disable_additional_properties"].flag().value_or(false))
    outputs["disable_additional_properties"].refuse(
        "is not supported: set additionalProperties in the schema");
  if (outputs.present() && asked.empty())
    outputs.refuse("needs one of json, json_object, regex, choice and grammar");
}

AnswerShape schema_shape(const Json& schema, bool fixed_spacing) {
  Json screened = Json::object();
  if (fixed_spacing) screened[text::kFixedSpacing] = true;
  screened.update(text::screen_schema(schema).whole());
  return {GrammarKind::kJsonSchema, screened.dump(), text::Validator(schema)};
}

AnswerShape read_schema(const Field& field, bool fixed_spacing) {
  if (!field.is_string()) return schema_shape(field.json(), fixed_spacing);
  std::optional<Field> parsed;
  try {
    parsed = Field::parse_object(*field.text(), kMaxSchemaTextDepth);
  } catch (const ApiError&) {
    field.expected("a JSON schema, or a string that holds one");
  }
  return schema_shape(parsed->json(), fixed_spacing);
}

std::vector<std::string> read_choices(const Field& field) {
  std::vector<std::string> choices(field.size(SIZE_MAX));
  if (choices.empty()) field.expected("a list of at least one string");
  for (size_t i = 0; i < choices.size(); ++i) choices[i] = *field.item(i).required().text();
  return choices;
}

AnswerShape read_shape(const Asked& asked, bool fixed_spacing) {
  const Field& field = asked.field;
  if (asked.kind == "json_object") return schema_shape({{"type", "object"}}, fixed_spacing);
  if (asked.kind == "json") return read_schema(field, fixed_spacing);
  if (asked.kind == "choice") return {GrammarKind::kGrammar, text::choice_grammar(read_choices(field))};
  const std::string_view source = *field.text();
  if (source.empty()) field.refuse("is empty");
  if (asked.kind == "regex") return {GrammarKind::kRegex, text::screen_pattern(source)};
  text::screen_grammar(source);
  return {GrammarKind::kGrammar, std::string(source)};
}

void require_schema_size(const Field& field, size_t max_bytes) {
  const size_t bytes = field.is_string() ? field.text()->size() : field.json().dump().size();
  if (bytes > max_bytes)
    field.refuse(fmt::format("has {} bytes, over the limit of {} (--max-schema-bytes)", bytes, max_bytes));
}

}  // namespace

std::optional<AnswerShape> read_answer_shape(const Field& body, size_t max_bytes) {
  std::vector<Asked> asked;
  find_in_response_format(body["response_format"], asked);
  for (const std::string_view kind : kKinds) {
    if (const Field guided = body[fmt::format("guided_{}", kind)]; guided.present())
      asked.push_back({kind, guided});
  }
  find_in_structured_outputs(body["structured_outputs"], asked);
  if (asked.empty()) return std::nullopt;
  if (asked.size() > 1) asked[1].field.refuse("cannot be combined with " + asked[0].field.name());

  const Field& field = asked[0].field;
  if (asked[0].kind != "json_object") require_schema_size(field, max_bytes);
  try {
    return read_shape(asked[0], body["structured_outputs"]["disable_any_whitespace"].flag().value_or(false));
  } catch (const ApiError&) {
    throw;
  } catch (const InputError& error) {
    field.refuse(error.what());
  }
}

}  // namespace lorafleet::gateway
