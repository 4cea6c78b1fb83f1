// Reads the model's configuration, tokenizer and chat template.
#include "gateway/served_model.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <climits>
#include <ctime>
#include <fstream>

#include "gateway/api_error.h"
#include "gateway/field.h"
#include "gateway/sampling_fields.h"
#include "model/hub.h"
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

void load_defaults(const fs::path& folder, ServedModel& model) {
  with_config(folder / "generation_config.json", [&](const Field& config) {
    read_distribution(config, model.vocab, model.default_sampling);
    model.default_max_tokens = config["max_new_tokens"].integer(1, INT_MAX);
    model.end_tokens = end_tokens_of(config);
  });
  if (model.end_tokens.empty()) {
    with_config(folder / "config.json",
                [&](const Field& config) { model.end_tokens = end_tokens_of(config); });
    if (model.tokenizer && model.tokenizer->eos()) model.end_tokens.push_back(model.tokenizer->eos()->id);
  }
  std::erase_if(model.end_tokens, [&](model::Token token) { return token < 0 || token >= model.vocab; });
}

void load_tokenizer(const fs::path& folder, ServedModel& model) {
  if (!fs::exists(folder / "tokenizer.json")) {
    spdlog::warn("{} has no tokenizer.json: prompts must be token ids, and replies hold no text", model.root);
    return;
  }
  model.tokenizer = text::Tokenizer::load(folder);
  for (model::Token token = 0; token < model.tokenizer->vocabulary_size(); ++token) {
    model.longest_token_bytes =
        std::max(model.longest_token_bytes, model.tokenizer->token_bytes(token).size());
  }
}

// A model whose own template is unusable still serves completions.
void load_chat_template(const fs::path& folder, const std::optional<fs::path>& given, ServedModel& model) {
  try {
    model.chat_template = text::ChatTemplate::load(folder, given);
    if (!model.chat_template) model.why_no_chat_template = "the model has no chat template";
  } catch (const InputError& error) {
    if (given) throw;
    model.why_no_chat_template = fmt::format("the model's chat template is unusable ({})", error.what());
    spdlog::warn("{}; chat needs --chat-template", model.why_no_chat_template);
  }
}

}  // namespace

const text::Tokenizer& ServedModel::tokenizer_for(const std::string& param) const {
  if (tokenizer) return *tokenizer;
  throw ApiError(
      400,
      fmt::format("the model has no tokenizer.json, so it cannot handle text in {}; use token ids", param),
      param);
}

ServedModel load_served_model(const config::RoleSettings& role, const config::GatewaySettings& settings) {
  const fs::path folder = model::locate_model(role.model, role.revision, model::ModelFiles::kText);
  const model::ModelSpec spec = model::read_spec(folder);
  ServedModel model{.name = settings.served_model_name.value_or(role.model),
                    .root = role.model,
                    .fingerprint = model::fingerprint_of(spec),
                    .created_s = std::time(nullptr),
                    .vocab = spec.vocab,
                    .context_length = model::context_length(spec, role.max_model_len)};
  load_tokenizer(folder, model);
  load_chat_template(folder, settings.chat_template, model);
  load_defaults(folder, model);
  return model;
}

}  // namespace lorafleet::gateway
