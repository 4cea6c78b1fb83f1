// Keeps all that the base's files say, but for what the merge changed.
#include "adapter/merge/side_files.h"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "adapter/files.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

using FileContents = std::map<std::string, std::string>;
using nlohmann::ordered_json;

constexpr const char* kModelConfig = "config.json";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";
constexpr const char* kSpecialTokensMap = "special_tokens_map.json";
constexpr const char* kTemplate = "chat_template.jinja";
constexpr const char* kOlderTemplate = "chat_template.json";
constexpr std::array kSlowTokenizerFiles = {"tokenizer.model", "vocab.json", "merges.txt"};
constexpr std::array kProcessorFiles = {"processor_config.json", "preprocessor_config.json",
                                        "video_preprocessor_config.json"};

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

ordered_json parsed(const std::string& name, const std::string& text) {
  ordered_json json = ordered_json::parse(text, nullptr, false);
  if (!json.is_object()) throw InputError(fmt::format("{} is not a JSON object", name));
  return json;
}

std::string config_of(const std::filesystem::path& model, const ModelSpec& merged) {
  ordered_json config = parsed(kModelConfig, text_of(MappedFile(model / kModelConfig).bytes()));
  const Family& family = family_named(merged.family);
  if (!merged.multimodal) config["architectures"] = ordered_json::array({family.architecture});
  const auto set_in_both = [&](const char* key, const ordered_json& value) {
    config[key] = value;
    if (merged.multimodal) config["text_config"][key] = value;
  };
  set_in_both("tie_word_embeddings", merged.tied_head);
  // Versions of transformers before 4.56 read only the second.
  for (const char* key : {"dtype", "torch_dtype"}) set_in_both(key, name_of(merged.stored_dtype));
  ordered_json& text = merged.multimodal ? config["text_config"] : config;
  text["vocab_size"] = merged.vocab;
  if (merged.layer_input > 0) text["vocab_size_per_layer_input"] = merged.vocab;
  for (const BiasSwitch& bias : family.bias_switches)
    text[std::string(bias.key)] = merged.has_bias[static_cast<size_t>(bias.modules().front())];
  // torch refuses to make an embedding whose padding token it lacks.
  if (text.contains("pad_token_id") && text["pad_token_id"] >= merged.vocab) text["pad_token_id"] = nullptr;
  return config.dump(2) + "\n";
}

// Null if the tokenizer's config holds none.
ordered_json template_within(const FileContents& files) {
  const auto config = files.find(kTokenizerConfig);
  return config == files.end() ? ordered_json()
                               : parsed(config->first, config->second).value("chat_template", ordered_json());
}

// Files that are read together must come from one side, or a stale one of the base's would win.
FileContents laid_over(FileContents base, FileContents own) {
  if (own.contains("tokenizer.json")) {
    for (const char* name : kSlowTokenizerFiles) base.erase(name);
    base.erase("added_tokens.json");
  }
  if (own.contains(kTemplate) || own.contains(kOlderTemplate) || !template_within(own).is_null()) {
    base.erase(kTemplate);
    base.erase(kOlderTemplate);
    base.erase(kToolTemplatePath);
  } else if (const auto config = own.find(kTokenizerConfig);
             config != own.end() && !template_within(base).is_null()) {
    ordered_json with_template = parsed(config->first, config->second);
    with_template["chat_template"] = template_within(base);
    config->second = with_template.dump(2) + "\n";
  }
  if (own.contains(kTokenizerConfig)) base.erase(kSpecialTokensMap);
  own.merge(base);
  return own;
}

}  // namespace

FileContents side_files(const std::filesystem::path& model, const ModelSpec& merged,
                        std::span<const AdapterFile> own) {
  std::vector<std::string> names(kTokenizerFiles.begin(), kTokenizerFiles.end());
  names.insert(names.end(), kSlowTokenizerFiles.begin(), kSlowTokenizerFiles.end());
  names.emplace_back(kGenerationConfigFile);
  if (merged.multimodal) names.insert(names.end(), kProcessorFiles.begin(), kProcessorFiles.end());
  FileContents of_base;
  FileContents of_adapter;
  for (const std::string& name : names) {
    std::error_code ignored;
    if (exists(model / name, ignored)) of_base[name] = text_of(MappedFile(model / name).bytes());
    if (const auto file =
            std::ranges::find(own, name == kToolTemplatePath ? kToolTemplateFile : name, &AdapterFile::name);
        file != own.end())
      of_adapter[name] = text_of(file->bytes);
  }
  FileContents files = laid_over(std::move(of_base), std::move(of_adapter));
  files[kModelConfig] = config_of(model, merged);
  return files;
}

}  // namespace lorafleet::model
