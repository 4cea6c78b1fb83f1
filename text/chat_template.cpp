// Finds a model's chat templates, and renders a conversation with the variables that transformers supplies.
#include "text/chat_template.h"

#include <fmt/core.h>

#include <map>

#include "base/error.h"
#include "text/jinja/builtins/strings.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/json_value.h"
#include "text/jinja/syntax/parser.h"
#include "text/json_file.h"
#include "text/tokenizer_config.h"

namespace lorafleet::text {
namespace {

namespace fs = std::filesystem;
using jinja::Kind;
using jinja::Value;

// Appended to a message that is to be continued, to find its end in the prompt. A template that trims the
// message also trims the mark's space.
constexpr std::string_view kContinueMark = "CONTINUE_FINAL_MESSAGE_TAG ";

struct Source {
  std::string text;
  fs::path file;
};
using Sources = std::map<std::string, Source>;  // By the template's name.

Sources sources_in_jinja_files(const Files& files) {
  Sources sources;
  for (const auto& [name, file] : {std::pair("default", "chat_template.jinja"),
                                   std::pair("tool_use", "additional_chat_templates/tool_use.jinja")}) {
    if (files.has(file)) sources[name] = {files.text(file), files.place_of(file)};
  }
  return sources;
}

Sources sources_in_json(const Files& files, const std::string& name) {
  const fs::path file = files.place_of(name);
  const JsonNode entry = files.json_if_present(name)["chat_template"];
  if (entry.is_string()) return {{"default", {entry.string(), file}}};
  Sources sources;
  if (entry.is_object()) {
    for (const JsonNode& named : entry.members()) sources[std::string(named.key())] = {named.string(), file};
  } else {
    for (const JsonNode& named : entry.elements())
      sources[named["name"].string()] = {named["template"].string(), file};
  }
  return sources;
}

Sources find_sources(const Files& files, const std::optional<fs::path>& override_file) {
  if (override_file) return {{"default", {read_text_file(*override_file), *override_file}}};
  Sources sources = sources_in_jinja_files(files);
  if (sources.empty()) sources = sources_in_json(files, "chat_template.json");
  if (sources.empty()) sources = sources_in_json(files, "tokenizer_config.json");
  return sources;
}

std::optional<jinja::Block> parse_named(const Sources& sources, const std::string& name) {
  const auto source = sources.find(name);
  if (source == sources.end()) return std::nullopt;
  try {
    return jinja::parse(source->second.text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("the chat template in {}, {}", source->second.file.string(), error.what()));
  }
}

Value optional_value(const nlohmann::ordered_json* json) {
  return json == nullptr ? Value() : jinja::from_json(*json);
}

void require_objects(const Value& list, std::string_view name) {
  if (!list.is(Kind::kList))
    throw InputError(fmt::format("{} must be an array, not {}", name, list.type_name()));
  for (const Value& item : list.as_items()) {
    if (!item.is(Kind::kDict))
      throw InputError(fmt::format("{} must hold objects, not {}", name, item.type_name()));
  }
}

void add_kwargs(const Value& kwargs, jinja::Members& variables) {
  if (kwargs.is(Kind::kNone)) return;
  if (!kwargs.is(Kind::kDict)) {
    throw InputError(fmt::format("chat_template_kwargs must be an object, not {}", kwargs.type_name()));
  }
  if (find_member(kwargs.as_dict(), "messages") != nullptr)
    throw InputError("chat_template_kwargs cannot set messages");
  variables.insert(variables.end(), kwargs.as_dict().begin(), kwargs.as_dict().end());
}

Value with_member(const Value& dict, const std::string& key, const Value& value) {
  jinja::Members members = dict.as_dict();
  set_member(members, Value::string(key), value);
  return Value::dict(std::move(members));
}

// Marks the end of `content`, or of its last text part, and keeps the unmarked text in `original`.
Value mark_content(const Value* content, std::string& original) {
  if (content != nullptr && content->is(Kind::kString)) {
    original = content->as_string();
    return Value::string(original + std::string(kContinueMark));
  }
  jinja::Items parts = content != nullptr && content->is(Kind::kList) ? content->as_items() : jinja::Items{};
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    const Value* text = part->is(Kind::kDict) ? find_member(part->as_dict(), "text") : nullptr;
    if (text == nullptr) continue;
    *part = with_member(*part, "text", mark_content(text, original));
    return Value::list(std::move(parts));
  }
  throw InputError("continue_final_message is set, but the final message has no text to continue");
}

Value mark_final_message(const Value& conversation, std::string& original) {
  jinja::Items messages = conversation.as_items();
  Value& last = messages.back();
  last = with_member(last, "content", mark_content(find_member(last.as_dict(), "content"), original));
  return Value::list(std::move(messages));
}

std::string cut_at_mark(std::string_view prompt, std::string_view original) {
  const size_t mark = prompt.rfind(jinja::strip_space(kContinueMark, jinja::Side::kRight));
  if (mark == prompt.npos ||
      jinja::search(prompt, jinja::strip_space(original, jinja::Side::kBoth)) == prompt.npos) {
    throw InputError(
        "continue_final_message is set, but the chat template drops or changes the final message");
  }
  const bool was_trimmed = !prompt.substr(mark).starts_with(kContinueMark);
  prompt = prompt.substr(0, mark);
  return std::string(was_trimmed ? jinja::strip_space(prompt, jinja::Side::kRight) : prompt);
}

}  // namespace

struct ChatTemplate::Templates {
  std::string render(const jinja::Members& variables, bool has_tools) const {
    const std::optional<jinja::Block>& program = has_tools && tool_use ? tool_use : standard;
    if (!program) throw InputError("the model has several chat templates but none named 'default'");
    try {
      return jinja::render(*program, variables);
    } catch (const InputError& error) {
      throw InputError(fmt::format("chat template, {}", error.what()));
    }
  }

  std::string source;
  std::string source_with_tools;
  std::optional<jinja::Block> standard;
  std::optional<jinja::Block> tool_use;
};

std::optional<ChatTemplate> ChatTemplate::load(const Files& files,
                                               const std::optional<fs::path>& override_file) {
  const Sources sources = find_sources(files, override_file);
  if (sources.empty()) return std::nullopt;
  auto templates = std::make_shared<Templates>();
  if (sources.contains("default")) templates->source = sources.at("default").text;
  templates->source_with_tools =
      sources.contains("tool_use") ? sources.at("tool_use").text : templates->source;
  templates->standard = parse_named(sources, "default");
  templates->tool_use = parse_named(sources, "tool_use");
  return ChatTemplate(std::move(templates), TokenizerConfig::load(files).roles);
}

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& folder,
                                               const std::optional<fs::path>& override_file) {
  return load(Files(folder), override_file);
}

std::string ChatTemplate::render(const nlohmann::ordered_json& messages, const ChatOptions& options) const {
  if (options.continue_final_message && options.add_generation_prompt) {
    throw InputError("continue_final_message and add_generation_prompt cannot both be true");
  }
  Value conversation = jinja::from_json(messages);
  require_objects(conversation, "messages");
  if (conversation.as_items().empty()) throw InputError("messages is empty");
  std::string continued;
  if (options.continue_final_message) conversation = mark_final_message(conversation, continued);

  // A request's own variables may replace these.
  jinja::Members variables = {{Value::string("tools"), {}}, {Value::string("documents"), {}}};
  for (const auto& [role, token] : special_tokens_)
    variables.emplace_back(Value::string(role), Value::string(token));
  variables.emplace_back(Value::string("messages"), conversation);
  variables.emplace_back(Value::string("add_generation_prompt"),
                         Value::boolean(options.add_generation_prompt));
  const Value tools = optional_value(options.tools);
  if (!tools.is(Kind::kNone)) {
    require_objects(tools, "tools");
    variables.emplace_back(Value::string("tools"), tools);
  }
  add_kwargs(optional_value(options.kwargs), variables);

  std::string prompt = templates_->render(variables, !tools.is(Kind::kNone));
  if (options.continue_final_message) prompt = cut_at_mark(prompt, continued);
  return prompt;
}

const std::string& ChatTemplate::source() const { return templates_->source; }
const std::string& ChatTemplate::source_with_tools() const { return templates_->source_with_tools; }

}  // namespace lorafleet::text
