// Reads tools, tool_choice and parallel_tool_calls, and makes one constraint of them and the answer's shape.
#include "gateway/request/tools.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/api/error.h"
#include "gateway/request/constraint.h"
#include "gateway/request/request.h"
#include "text/tools/call_grammar.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;
using Kind = messages::Constraint::Kind;

constexpr size_t kMaxTools = 512;
constexpr size_t kMaxToolNameBytes = 128;

struct ToolChoice {
  enum class Mode : uint8_t { kNone, kAuto, kRequired };

  Mode mode = Mode::kNone;
  std::vector<std::string> names;  // That may be called.
  bool named = false;
};
using Mode = ToolChoice::Mode;

Mode read_mode(const Field& field) {
  if (field.text() == "auto") return Mode::kAuto;
  if (field.text() == "required") return Mode::kRequired;
  if (field.text() != "none")
    field.expected(R"("none", "auto", "required" or an object that names a function)");
  return Mode::kNone;
}

std::string read_chosen(const Field& chosen, const std::vector<std::string>& names) {
  if (chosen["type"].required().text() != "function") chosen["type"].expected(R"("function")");
  const Field name = chosen["function"]["name"].required();
  if (std::ranges::count(names, *name.text()) == 0) name.expected("the name of one of the tools");
  return std::string(*name.text());
}

ToolChoice read_tool_choice(const Field& field, const std::vector<std::string>& names) {
  ToolChoice choice{.mode = Mode::kAuto, .names = names};
  if (field.is_string()) {
    choice.mode = read_mode(field);
  } else if (field["type"].text() == "allowed_tools") {
    const Field allowed = field["allowed_tools"];
    choice = {.mode = read_mode(allowed["mode"].required())};
    for (size_t i = 0; i < allowed["tools"].required().size(kMaxTools); ++i)
      choice.names.push_back(read_chosen(allowed["tools"].item(i), names));
  } else if (field.present()) {
    choice = {.mode = Mode::kRequired, .names = {read_chosen(field, names)}, .named = true};
  }
  if (choice.names.empty() && choice.mode == Mode::kRequired) field.refuse("needs at least one tool");
  if (choice.names.empty()) choice.mode = Mode::kNone;
  return choice;
}

// Takes the schema's size from `room`.
Json arguments_schema(const Field& parameters, size_t& room) {
  if (parameters.keys().empty()) return {{"type", "object"}, {"additionalProperties", false}};
  const size_t bytes = parameters.json().dump().size();
  if (bytes > room) throw InputError("takes the tools' schemas over the limit of --max-schema-bytes");
  room -= bytes;
  Json schema = parameters.json();
  if (schema.value("type", Json("object")) != "object") throw InputError(R"(must have the type "object")");
  schema["type"] = "object";
  return schema;
}

// A grammar fixes the order of properties, which can cost a model an optional argument. So a tool that is not
// strict is held to its schema only if it must be called, and only where that can be done. The strict ones
// come first, so that they get their share of `room`.
std::vector<text::Callable> read_callables(const Field& tools, const ToolChoice& choice, size_t room,
                                           Structure& structure) {
  const bool needs_types = spelling_of(structure.calls->format).body == text::CallBody::kXml;
  size_t room_for_types = 4 * room;
  const Json any_arguments = text::any_object();
  std::vector<text::Callable> callables;
  for (const bool strict : {true, false}) {
    for (size_t i = 0; i < tools.size(kMaxTools); ++i) {
      const Field function = tools.item(i)["function"];
      const std::string name(*function["name"].text());
      if (function["strict"].flag().value_or(false) != strict || std::ranges::count(choice.names, name) == 0)
        continue;
      callables.push_back({name, {any_arguments, Json::object()}});
      const bool enforced = strict || choice.mode == Mode::kRequired;
      if (!enforced && !needs_types) continue;
      try {
        const Json schema = arguments_schema(function["parameters"], enforced ? room : room_for_types);
        text::ScreenedSchema screened = text::screen_schema(schema, fmt::format("t{}_", i));
        if (needs_types) structure.calls->text_parameters[name] = screened.text_properties();
        if (!enforced) continue;
        callables.back().arguments = std::move(screened);
        structure.argument_schemas.emplace(name, schema);
      } catch (const InputError& error) {
        if (strict) function["parameters"].refuse(error.what());
      }
    }
  }
  return callables;
}

messages::Constraint constraint_of(const AnswerShape& answer) {
  if (answer.kind == text::GrammarKind::kJsonSchema) return {Kind::kJsonSchema, answer.text};
  return {answer.kind == text::GrammarKind::kRegex ? Kind::kRegex : Kind::kGrammar, answer.text};
}

// A constraint that can be completed ends the reply with a stop token.
void require_stop_token(const Field& body, const std::vector<model::Token>& stop_tokens) {
  if (!stop_tokens.empty()) return;
  if (body["ignore_eos"].flag().value_or(false))
    body["ignore_eos"].refuse("cannot be combined with structured output or a required tool call");
  body["stop_token_ids"].refuse("is needed for structured output, since the model has no end-of-text token");
}

// Fills in what the structure says of calls, and returns the format of the reply.
Json format_with_calls(const Field& body, const ServedModel& model, const ToolChoice& choice,
                       const std::optional<AnswerShape>& answer, std::string_view barred,
                       Structure& structure) {
  if (!model.call_format && choice.mode == Mode::kAuto) {
    body["tools"].refuse(R"(needs a chat template that writes tool calls in a known format: start with )"
                         R"(--tool-call-parser, or set tool_choice to "required", "none" or a function)");
  }
  // Bare JSON is what a model with no format of its own writes most readily.
  const text::CallFormat format = model.call_format.value_or(text::CallFormat::kLlama3);
  const bool only_one =
      choice.named || spelling_of(format).ends_reply || !body["parallel_tool_calls"].flag().value_or(true);
  structure.calls = text::CallSyntax{format, choice.names, only_one, answer.has_value()};
  const text::CallOptions calls{
      format, read_callables(body["tools"], choice, model.max_schema_bytes, structure), only_one};
  if (choice.mode == Mode::kRequired) return only_calls(calls);
  const std::optional<text::Thinking>& thinking = structure.thinking;
  if (answer) return answer_or_calls(as_answer(thinking, answer_format(answer->kind, answer->text)), calls);
  if (!thinking || !thinking->format.always_opens_answer) return text_or_calls(calls, barred);
  return answer_or_calls(as_answer(thinking, text_without_calls(format, choice.names, barred)), calls);
}

}  // namespace

std::vector<std::string> read_tool_names(const Field& tools) {
  std::vector<std::string> names;
  for (size_t i = 0; i < tools.size(kMaxTools); ++i) {
    const Field tool = tools.item(i).required();
    if (tool["type"].text().value_or("function") != "function") tool["type"].expected(R"("function")");
    const Field function = tool["function"].required();
    const std::string name(*function["name"].required().text(kMaxToolNameBytes));
    const auto fits = [](unsigned char byte) {
      return std::isalnum(byte) != 0 || std::string_view("_-.:/").find(byte) != std::string_view::npos;
    };
    if (name.empty() || !std::ranges::all_of(name, fits))
      function["name"].expected("made of letters, digits and _ - . : /");
    if (std::ranges::count(names, name) > 0) function["name"].expected("a name that no other tool has");
    function["description"].text();
    function["parameters"].keys();
    function["strict"].flag();
    names.push_back(name);
  }
  return names;
}

Structure read_structure(Api api, const Field& body, const ServedModel& model,
                         const std::vector<model::Token>& stop_tokens,
                         const std::optional<text::Thinking>& thinking) {
  const std::optional<AnswerShape> answer = read_answer_shape(body, model.max_schema_bytes);
  const std::vector<std::string> names = read_tool_names(body["tools"]);
  if (api != Api::kChat && !names.empty()) body["tools"].refuse("is for chat");
  const ToolChoice choice = read_tool_choice(body["tool_choice"], names);
  body["parallel_tool_calls"].flag();

  Structure structure{.thinking = thinking, .answer_schema = answer ? answer->validator : std::nullopt};
  const bool has_budget = thinking && thinking->budget;
  // Otherwise thinking could pass for free text, which has no budget.
  const std::string_view barred = has_budget ? thinking->format.opening : "";
  Json format;
  if (choice.mode != Mode::kNone) {
    format = format_with_calls(body, model, choice, answer, barred, structure);
  } else if (answer && !thinking) {
    structure.constraint = constraint_of(*answer);
  } else if (answer) {
    format = as_answer(thinking, answer_format(answer->kind, answer->text));
  } else if (!names.empty() && model.call_format) {
    format = as_answer(thinking, text_without_calls(*model.call_format, names, barred));
  } else if (has_budget) {
    format = as_answer(thinking, text::any_text(barred));
  }
  if (!format.is_null())
    structure.constraint = {Kind::kStructuralTag,
                            text::structural_tag(thinking ? after_thinking(*thinking, format) : format)};
  if (structure.constraint.kind != Kind::kNone) model.tokenizer_for(answer ? "response_format" : "tools");
  if (answer || choice.mode == Mode::kRequired) require_stop_token(body, stop_tokens);
  structure.exact_text = answer.has_value();
  return structure;
}

}  // namespace lorafleet::gateway
