// Lays an adapter's text files over the base's, and compares the result with the base.
#include "adapter/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "adapter/files.h"
#include "base/json.h"
#include "base/sha.h"
#include "text/files.h"
#include "text/tokenizer_config.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kConfig = "tokenizer_config.json";
constexpr const char* kSpecialTokens = "special_tokens_map.json";
// Gateways hold these in memory. The largest tokenizers in use have about half as much.
constexpr size_t kMaxTextBytes = size_t{64} << 20;
constexpr size_t kMaxVerdicts = 1024;

std::vector<int32_t> end_tokens_of(const text::JsonNode& config) {
  const text::JsonNode ids = config["eos_token_id"];
  if (!ids.present()) return {};
  if (!ids.is_array()) return {ids.index()};
  std::vector<int32_t> tokens;
  for (const text::JsonNode& id : ids.elements()) tokens.push_back(id.index());
  return tokens;
}

// A slow tokenizer is saved without tokenizer.json, so the base's stands in. That must give the stated ids.
void require_stated_ids(const text::Files& own, const text::Tokenizer& tokenizer) {
  const auto require = [&](const char* file, const std::string& token, long id) {
    if (tokenizer.token_id(token) == id) return;
    throw InputError(
        fmt::format("{} gives {} the id {}, which the base's tokenizer.json does not; save the "
                    "adapter's tokenizer as a fast one, with its own tokenizer.json",
                    file, in_quotes(token), id));
  };
  for (const text::JsonNode& added : own.json_if_present("added_tokens.json").members())
    require("added_tokens.json", std::string(added.key()), added.index());
  for (const text::JsonNode& added : own.json_if_present(kConfig)["added_tokens_decoder"].members())
    require(kConfig, added["content"].string(), std::strtol(std::string(added.key()).c_str(), nullptr, 10));
}

// Its own template, or special tokens that fill the base's otherwise.
bool template_differs(const AdapterText& own, const AdapterText& base) {
  if (!base.chat_template) return own.chat_template.has_value();
  const std::string source = effective_source(*base.chat_template);
  if (own.chat_template && effective_source(*own.chat_template) != source) return true;
  std::vector<std::pair<std::string, std::string>> changed;
  std::ranges::set_symmetric_difference(own.special_tokens, base.special_tokens, std::back_inserter(changed));
  return std::ranges::any_of(changed,
                             [&](const auto& role) { return source.find(role.first) != source.npos; });
}

std::optional<int32_t> id_of(const std::optional<text::SpecialToken>& token) {
  return token ? std::optional(token->id) : std::nullopt;
}

std::optional<int32_t> padding_of(const AdapterText& text) {
  const auto role = text.special_tokens.find("pad_token");
  return role == text.special_tokens.end() ? std::nullopt : text.tokenizer->token_id(role->second);
}

// The base's own tokenizer may name more tokens than the model has, and padding is never sent to the model.
void require_within(int vocab, const AdapterText& own, const std::optional<text::Tokenizer>& base) {
  const text::Tokenizer& tokenizer = *own.tokenizer;
  for (int32_t id = vocab; id < tokenizer.vocabulary_size(); ++id) {
    const bool harmless =
        id == padding_of(own) || (base && base->token_bytes(id) == tokenizer.token_bytes(id));
    if (harmless && id != id_of(tokenizer.eos())) continue;
    throw InputError(fmt::format(
        "its tokenizer has the token {} ({}), but its vocabulary has {} tokens; an adapter that adds tokens "
        "must be saved with its resized embeddings",
        id, in_quotes(tokenizer.token_text(id)), vocab));
  }
}

}  // namespace

// Jinja drops one last line end.
std::string effective_source(const text::ChatTemplate& chat) {
  const auto trimmed = [](const std::string& source) {
    return source.substr(0, source.size() - (source.ends_with('\n') ? 1 : 0));
  };
  return trimmed(chat.source()) + '\0' + trimmed(chat.source_with_tools());
}

bool is_text_file(const AdapterFile& file) {
  return file.name == kGenerationConfigFile || file.name == kToolTemplateFile ||
         std::ranges::find(kTokenizerFiles, file.name) != kTokenizerFiles.end();
}

AdapterText load_adapter_text(const fs::path& base, std::span<const AdapterFile> files,
                              WithTokenizer with_tokenizer, const text::Tokenizer* base_tokenizer) {
  text::Files own;
  text::Files both(base);
  for (const auto& [name, bytes] : files) {
    for (text::Files* into : {&own, &both})
      into->put(name == kToolTemplateFile ? kToolTemplatePath : name,
                std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }
  // These two are read as one, so they come from one side.
  if (own.has(kConfig) != own.has(kSpecialTokens)) both.hide(own.has(kConfig) ? kSpecialTokens : kConfig);

  AdapterText text{.chat_template = text::ChatTemplate::load(own),
                   .special_tokens = text::TokenizerConfig::load(both).roles,
                   .end_tokens = end_tokens_of(own.json_if_present(kGenerationConfigFile))};
  if (with_tokenizer == WithTokenizer::kYes && both.has(kTokenizer)) {
    text.tokenizer = text::Tokenizer::load(both, base_tokenizer);
    if (!own.has(kTokenizer)) require_stated_ids(own, *text.tokenizer);
  }
  return text;
}

OwnText TextChecker::check(std::span<const AdapterFile> files, int vocab) {
  std::vector<AdapterFile> text_files;
  std::ranges::copy_if(files, std::back_inserter(text_files), is_text_file);
  if (text_files.empty()) return {};
  size_t bytes = 0;
  for (const AdapterFile& file : text_files) bytes += file.bytes.size();
  if (bytes > kMaxTextBytes) {
    throw InputError(
        fmt::format("its tokenizer's files hold {} bytes, over the limit of {}", bytes, kMaxTextBytes));
  }
  const std::pair key(digest_of(text_files), vocab);
  if (const auto known = verdicts_.find(key); known != verdicts_.end()) return known->second;
  if (verdicts_.size() == kMaxVerdicts) verdicts_.clear();
  return verdicts_.emplace(key, judge(text_files, vocab)).first->second;
}

OwnText TextChecker::judge(std::span<const AdapterFile> files, int vocab) {
  const AdapterText& bases = base().text;
  const AdapterText own = load_adapter_text(base().folder, files, WithTokenizer::kYes);
  OwnText verdict;
  if (own.tokenizer) {
    require_within(vocab, own, bases.tokenizer);
    verdict.own_tokens =
        !bases.tokenizer ||
        (own.tokenizer->eos() && id_of(own.tokenizer->eos()) != id_of(bases.tokenizer->eos())) ||
        !own.tokenizer->works_like(*bases.tokenizer, vocab == base_vocab_ ? padding_of(own) : std::nullopt);
  }
  bool own_end = false;
  for (const int32_t token : own.end_tokens) {
    if (token >= vocab) {
      throw InputError(fmt::format("{} has the eos_token_id {}, but its vocabulary has {} tokens",
                                   kGenerationConfigFile, token, vocab));
    }
    own_end = own_end || std::ranges::count(bases.end_tokens, token) == 0;
  }
  verdict.what = verdict.own_tokens             ? "tokenizer"
                 : template_differs(own, bases) ? "chat template"
                 : own_end                      ? "end-of-text token"
                                                : "";
  if (verdict.what.empty()) return verdict;
  std::vector<AdapterFile> needed(files.begin(), files.end());
  std::erase_if(needed,
                [&](const AdapterFile& file) { return !verdict.own_tokens && file.name == kTokenizer; });
  for (const AdapterFile& file : needed) verdict.files.push_back(file.name);
  verdict.digest = digest_of(needed);
  return verdict;
}

const TextChecker::Base& TextChecker::base() {
  if (base_) return *base_;
  Base loaded{.folder = base_folder_()};
  const text::Files files(loaded.folder);
  loaded.text = load_adapter_text(loaded.folder, {}, WithTokenizer::kYes);
  try {
    loaded.text.end_tokens = end_tokens_of(files.json_if_present(kGenerationConfigFile));
    if (loaded.text.end_tokens.empty()) loaded.text.end_tokens = end_tokens_of(files.json("config.json"));
    if (loaded.text.end_tokens.empty())
      loaded.text.end_tokens = end_tokens_of(files.json("config.json")["text_config"]);
    loaded.text.chat_template = text::ChatTemplate::load(files);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the adapter's then count as its own.
  }
  return base_.emplace(std::move(loaded));
}

const std::string& TextChecker::base_digest() {
  if (!base_digest_.empty()) return base_digest_;
  const text::Files files(base_folder_());
  Sha sha(Sha::Kind::kSha256);
  const auto add = [&](const char* name) { sha.add(name).add(files.has(name) ? files.text(name) : ""); };
  std::ranges::for_each(kTokenizerFiles, add);
  add(kGenerationConfigFile);
  return base_digest_ = sha.finish();
}

}  // namespace lorafleet::model
