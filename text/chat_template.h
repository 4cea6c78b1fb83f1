// Turns a conversation into a prompt, as transformers' apply_chat_template does.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace lorafleet::text {

class Files;

// The pointers are borrowed for the call; nullptr or a JSON null means absent.
struct ChatOptions {
  const nlohmann::ordered_json* tools = nullptr;   // An array of JSON schemas.
  const nlohmann::ordered_json* kwargs = nullptr;  // An object of further template variables.
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // Cannot be combined with add_generation_prompt.
};

// Immutable once loaded: any thread may render, and copies share the parsed template.
class ChatTemplate {
 public:
  // Takes the first of `override_file`, chat_template.jinja, chat_template.json and tokenizer_config.json;
  // nullopt if the model has no template. Throws InputError for a template that is malformed or not
  // supported.
  static std::optional<ChatTemplate> load(
      const Files& files, const std::optional<std::filesystem::path>& override_file = std::nullopt);
  static std::optional<ChatTemplate> load(
      const std::filesystem::path& folder,
      const std::optional<std::filesystem::path>& override_file = std::nullopt);

  // The same template with other values for bos_token, eos_token and the like.
  ChatTemplate with_special_tokens(std::map<std::string, std::string> by_role) const {
    return {templates_, std::move(by_role)};
  }

  // `messages` is an array of objects, which reach the template as they are. The prompt holds its own special
  // tokens: encode it with AddSpecial::kNo. Throws InputError if the template fails or calls raise_exception.
  std::string render(const nlohmann::ordered_json& messages, const ChatOptions& options = {}) const;

  // The Jinja text that is used when no tools are given.
  const std::string& source() const;
  const std::string& source_with_tools() const;

 private:
  struct Templates;

  ChatTemplate(std::shared_ptr<const Templates> templates, std::map<std::string, std::string> special_tokens)
      : templates_(std::move(templates)), special_tokens_(std::move(special_tokens)) {}

  std::shared_ptr<const Templates> templates_;
  std::map<std::string, std::string> special_tokens_;
};

}  // namespace lorafleet::text
