// What the gateway knows of the model, the base or an adapter: its name, limits, text tools and default
// sampling.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/settings.h"
#include "model/sampling.h"
#include "model/task.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"
#include "text/tools/call_format.h"

namespace lorafleet::model {
struct AdapterText;
struct VisionSpec;
}  // namespace lorafleet::model

namespace lorafleet::gateway {

// Constant once loaded, so every thread reads it.
struct ServedModel {
  std::string name;                  // In requests.
  std::vector<std::string> aliases;  // Other names of the base.
  std::string root;                  // The folder or the Hugging Face id.
  std::filesystem::path folder;
  std::string fingerprint;
  int64_t created_s = 0;
  int vocab = 0;
  int context_length = 0;
  std::vector<model::Token> end_tokens;
  model::Sampling default_sampling;
  std::optional<int> default_max_tokens;
  std::string default_template_variables;  // A JSON object, or empty.
  bool tokens_as_ids = false;              // The default of return_tokens_as_token_ids.

  std::optional<text::Tokenizer> tokenizer;
  size_t longest_token_bytes = 0;
  std::optional<text::ChatTemplate> chat_template;
  std::string why_no_chat_template;
  std::string base_template;  // The model's own, even if --chat-template replaces it.
  std::optional<text::CallFormat> call_format;
  std::optional<text::ThinkingFormat> thinking_format;
  bool splits_thinking = true;  // False with --reasoning-parser none, for every adapter too.
  size_t max_schema_bytes = 0;

  // These are the base's, whatever the adapter.
  int hidden = 0;
  model::TaskSpec task;
  bool has_head = true;
  std::string why_no_embeddings;
  std::shared_ptr<const model::VisionSpec> vision;
  std::string why_no_images;

  // A request's `model`, with the base's own name in place of an alias.
  std::string without_alias(const std::string& model) const;
  // Throws a 400 that blames the field `param` if the model has none.
  const text::Tokenizer& tokenizer_for(const std::string& param) const;
};

// Throws InputError for an unusable model.
ServedModel load_served_model(const config::RoleSettings& role, const config::GatewaySettings& settings);

// The base as an adapter changes it.
ServedModel with_text(ServedModel base, const model::AdapterText& own);
ServedModel with_vocab(ServedModel model, int vocab);

}  // namespace lorafleet::gateway
