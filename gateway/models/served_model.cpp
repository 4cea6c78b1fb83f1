// Reads the model's configuration, tokenizer and chat template.
#include "gateway/models/served_model.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <climits>
#include <ctime>
#include <fstream>

#include "adapter/text.h"
#include "base/json.h"
#include "gateway/api/error.h"
#include "gateway/api/field.h"
#include "gateway/api/query.h"
#include "gateway/request/sampling.h"
#include "hub/locate.h"
#include "model/spec.h"

namespace lorafleet::gateway {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxConfigDepth = 64;

// Calls `use` with the file's object if the file exists, and blames the file for what goes wrong.
void with_config(const fs::path& path, const std::function<void(const Field&)>& use) {
  std::ifstream file(path);
  if (!file) return;
  const std::string text(std::istreambuf_iterator<char>(file), {});
  try {
    use(Field::parse_object(text, kMaxConfigDepth));
  } catch (const InputError& error) {
    throw InputError(fmt::format("cannot use {}: {}", path.string(), error.what()));
  }
}

std::vector<model::Token> end_tokens_of(const Field& config) {
  const Field ids = config["eos_token_id"];
  if (!ids.present()) return {};
  return ids.is_list() ? ids.tokens(INT_MAX) : std::vector{*ids.integer(INT_MIN, INT_MAX)};
}

void read_generation_settings(const Field& config, ServedModel& model) {
  read_distribution(config, model.vocab, model.default_sampling);
  if (const auto most = config["max_new_tokens"].integer(1, INT_MAX)) model.default_max_tokens = most;
}

void load_defaults(const fs::path& folder, const config::GatewaySettings& settings, ServedModel& model) {
  with_config(folder / "generation_config.json", [&](const Field& config) {
    if (settings.use_generation_config) read_generation_settings(config, model);
    model.end_tokens = end_tokens_of(config);
  });
  if (!settings.generation_overrides.empty()) {
    within("--override-generation-config", [&] {
      const Field overrides = Field::parse_object(settings.generation_overrides, kMaxConfigDepth);
      for (const std::string& key : overrides.keys()) {
        require_known(key,
                      {"temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty",
                       "repetition_penalty", "max_new_tokens"},
                      "setting");
      }
      read_generation_settings(overrides, model);
    });
  }
  if (model.end_tokens.empty()) {
    with_config(folder / "config.json", [&](const Field& config) {
      model.end_tokens = end_tokens_of(config);
      if (model.end_tokens.empty() && config["text_config"].present())
        model.end_tokens = end_tokens_of(config["text_config"]);
    });
  }
  if (model.tokenizer && model.tokenizer->eos()) model.end_tokens.push_back(model.tokenizer->eos()->id);
  model.default_sampling.processed_logprobs = settings.processed_logprobs;
  model.default_template_variables = settings.template_variables;
  model.tokens_as_ids = settings.tokens_as_ids;
}

void set_tokenizer(const text::Tokenizer& tokenizer, ServedModel& model) {
  model.tokenizer = tokenizer;
  model.longest_token_bytes = 0;
  for (model::Token token = 0; token < tokenizer.vocabulary_size(); ++token)
    model.longest_token_bytes = std::max(model.longest_token_bytes, tokenizer.token_bytes(token).size());
}

void load_tokenizer(const fs::path& folder, ServedModel& model) {
  if (!fs::exists(folder / "tokenizer.json")) {
    spdlog::warn("{} has no tokenizer.json: prompts must be token ids, and replies hold no text", model.root);
    return;
  }
  set_tokenizer(text::Tokenizer::load(folder), model);
}

// A model whose own template is unusable still serves completions.
void load_chat_template(const fs::path& folder, const std::optional<fs::path>& given, ServedModel& model) {
  try {
    model.chat_template = text::ChatTemplate::load(folder);
    if (model.chat_template) {
      model.base_template = model::effective_source(*model.chat_template);
    } else {
      model.why_no_chat_template = "the model has no chat template";
    }
  } catch (const InputError& error) {
    model.why_no_chat_template = fmt::format("the model's chat template is unusable ({})", error.what());
    if (!given) spdlog::warn("{}; chat needs --chat-template", model.why_no_chat_template);
  }
  if (given) model.chat_template = text::ChatTemplate::load(folder, given);
}

std::optional<text::CallFormat> call_format_of(const ServedModel& model, config::ToolFormat given) {
  using text::CallFormat;
  const auto written =
      model.chat_template ? text::call_format_of(model.chat_template->source_with_tools()) : std::nullopt;
  using Named = std::pair<config::ToolFormat, CallFormat>;
  constexpr auto kNamed = std::to_array<Named>({
      {config::ToolFormat::kDeepseekV3, CallFormat::kDeepseekV3},
      {config::ToolFormat::kDeepseekV31, CallFormat::kDeepseekV31},
      {config::ToolFormat::kGemma, CallFormat::kGemma},
      {config::ToolFormat::kGlm, CallFormat::kGlm},
      {config::ToolFormat::kGranite, CallFormat::kGranite},
      {config::ToolFormat::kHarmony, CallFormat::kHarmony},
      {config::ToolFormat::kHermes, CallFormat::kHermes},
      {config::ToolFormat::kKimi, CallFormat::kKimi},
      {config::ToolFormat::kLlama3, CallFormat::kLlama3},
      {config::ToolFormat::kPythonic, CallFormat::kPythonic},
      {config::ToolFormat::kQwenXml, CallFormat::kQwenXml},
  });
  if (const auto* named = std::ranges::find(kNamed, given, &Named::first); named != kNamed.end())
    return named->second;
  if (given == config::ToolFormat::kMistral && written != CallFormat::kMistralNamed)
    return CallFormat::kMistral;
  return written;
}

std::optional<text::ThinkingFormat> thinking_format_of(const ServedModel& model,
                                                       config::ReasoningFormat given) {
  if (given == config::ReasoningFormat::kThinkTags) return text::kThinkTags;
  if (given == config::ReasoningFormat::kMistral) return text::kMistralThinking;
  if (given == config::ReasoningFormat::kGemma) return text::kGemmaThinking;
  if (given == config::ReasoningFormat::kGranite) return text::kGraniteThinking;
  if (given == config::ReasoningFormat::kHarmony) return text::kHarmonyThinking;
  if (!model.splits_thinking || !model.chat_template) return std::nullopt;
  return text::thinking_format_of(model.chat_template->source() + model.chat_template->source_with_tools());
}

}  // namespace

std::string ServedModel::without_alias(const std::string& model) const {
  for (const std::string& alias : aliases) {
    if (model == alias) return name;
  }
  if (model == name || model.starts_with(name + ":")) return model;
  for (const std::string& alias : aliases) {
    if (model.starts_with(alias + ":")) return name + model.substr(alias.size());
  }
  return model;
}

const text::Tokenizer& ServedModel::tokenizer_for(const std::string& param) const {
  if (tokenizer) return *tokenizer;
  throw ApiError(
      400,
      fmt::format("the model has no tokenizer.json, so it cannot handle text in {}; use token ids", param),
      param);
}

ServedModel load_served_model(const config::RoleSettings& role, const config::GatewaySettings& settings) {
  const fs::path folder = model::locate_model(role.model, role.revision, model::ModelFiles::kText);
  const model::ModelSpec spec = model::read_spec(folder, role.hf_overrides);
  ServedModel model{.name = settings.served_model_name.value_or(role.model),
                    .aliases = settings.model_aliases,
                    .root = role.model,
                    .folder = folder,
                    .fingerprint = model::fingerprint_of(spec),
                    .created_s = std::time(nullptr),
                    .vocab = spec.vocab,
                    .context_length = model::context_length(spec, role.max_model_len)};
  load_tokenizer(folder, model);
  load_chat_template(folder, settings.chat_template, model);
  load_defaults(folder, settings, model);
  if (!role.hf_overrides.empty())
    std::ranges::copy(end_tokens_of(Field::parse_object(role.hf_overrides, kMaxConfigDepth)),
                      std::back_inserter(model.end_tokens));
  model.call_format = call_format_of(model, settings.tool_format);
  model.splits_thinking = settings.reasoning_format != config::ReasoningFormat::kNone;
  model.thinking_format = thinking_format_of(model, settings.reasoning_format);
  model.max_schema_bytes = settings.max_schema_bytes;
  model.hidden = spec.hidden;
  model.task = spec.task;
  model.has_head = spec.has_head;
  model.why_no_embeddings = spec.why_no_embeddings;
  model.vision = spec.vision;
  model.why_no_images = spec.why_no_images;
  return with_vocab(std::move(model), spec.vocab);
}

ServedModel with_text(ServedModel base, const model::AdapterText& own) {
  std::vector<model::Token>& ends = base.end_tokens;
  if (own.tokenizer) {
    // The base's end-of-text tokens still end a text, wherever their ids mean the same.
    std::erase_if(ends, [&](model::Token token) {
      return base.tokenizer && base.tokenizer->token_bytes(token) != own.tokenizer->token_bytes(token);
    });
    if (own.tokenizer->eos()) ends.push_back(own.tokenizer->eos()->id);
    set_tokenizer(*own.tokenizer, base);
  }
  ends.insert(ends.end(), own.end_tokens.begin(), own.end_tokens.end());
  if (own.chat_template && model::effective_source(*own.chat_template) != base.base_template) {
    base.chat_template = own.chat_template;
    // A template that writes calls in an unknown way was not trained on the base's format either.
    const auto format = call_format_of(base, config::ToolFormat::kAuto);
    if (format || base.chat_template->source_with_tools().find("tool_call") != std::string::npos)
      base.call_format = format;
    if (const auto own_format = thinking_format_of(base, config::ReasoningFormat::kAuto))
      base.thinking_format = own_format;
  }
  if (base.chat_template) base.chat_template = base.chat_template->with_special_tokens(own.special_tokens);
  return base;
}

ServedModel with_vocab(ServedModel model, int vocab) {
  model.vocab = vocab;
  std::erase_if(model.end_tokens, [vocab](model::Token token) { return token < 0 || token >= vocab; });
  return model;
}

}  // namespace lorafleet::gateway
