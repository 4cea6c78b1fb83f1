// Merges tokenizer_config.json, special_tokens_map.json and the defaults of the tokenizer's class.
#include "text/tokenizer_config.h"

#include <algorithm>
#include <cstdlib>

#include "text/json_file.h"

namespace lorafleet::text {
namespace {

// transformers gives ids to new special tokens in this order.
constexpr std::string_view kStandardRoles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                               "pad_token", "cls_token", "mask_token"};

using Roles = std::map<std::string, AddedToken, std::less<>>;

AddedToken special_token(const std::string& content) { return {.content = content, .special = true}; }

AddedToken special_token(const JsonNode& node) {
  if (node.is_string()) return special_token(node.string());
  AddedToken token = AddedToken::parse(node);
  token.special = true;
  return token;
}

// GPT-2's files name no special token at all, and rely on these.
Roles class_defaults(const JsonNode& config, const Files& files) {
  std::string name = config["tokenizer_class"].string_or("");
  if (name.empty()) name = files.json_if_present("config.json")["model_type"].string_or("");
  const AddedToken end = special_token("<|endoftext|>");
  if (name.starts_with("GPT2Tokenizer") || name == "gpt2") {
    return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  }
  if (name.starts_with("Qwen2Tokenizer") || name == "qwen2" || name == "qwen3") {
    return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
  }
  if (name.starts_with("LlamaTokenizer")) {
    return {{"bos_token", special_token("<s>")},
            {"eos_token", special_token("</s>")},
            {"unk_token", special_token("<unk>")}};
  }
  return {};
}

void read_special_tokens(const JsonNode& file, Roles& roles, std::vector<AddedToken>& extras) {
  for (const JsonNode& member : file.members()) {
    const std::string key(member.key());
    if (key == "additional_special_tokens" || key == "extra_special_tokens") {
      if (member.is_object()) {
        for (const JsonNode& named : member.members()) roles[std::string(named.key())] = special_token(named);
      } else {
        for (const JsonNode& extra : member.elements()) extras.push_back(special_token(extra));
      }
    } else if (key.ends_with("_token")) {
      if (member.is_string() || member.is_object()) roles[key] = special_token(member);
      if (!member.present()) roles.erase(key);
    }
  }
}

std::vector<AddedToken> read_added_tokens(const JsonNode& by_id) {
  std::map<long, AddedToken> sorted;
  for (const JsonNode& member : by_id.members()) {
    sorted[std::strtol(std::string(member.key()).c_str(), nullptr, 10)] = AddedToken::parse(member);
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(sorted.size());
  for (auto& [id, token] : sorted) tokens.push_back(std::move(token));
  return tokens;
}

}  // namespace

TokenizerConfig TokenizerConfig::load(const Files& files) {
  const JsonNode file = files.json_if_present("tokenizer_config.json");
  if (file["split_special_tokens"].flag_or(false)) file["split_special_tokens"].fail("true is not supported");

  Roles roles = class_defaults(file, files);
  std::vector<AddedToken> extras;
  read_special_tokens(file, roles, extras);
  // The older file counts only where the newer form is missing.
  if (!file.has("added_tokens_decoder")) {
    read_special_tokens(files.json_if_present("special_tokens_map.json"), roles, extras);
  }

  TokenizerConfig config;
  for (const char* name : {"GPT2Tokenizer", "Qwen2Tokenizer"}) {
    if (file["tokenizer_class"].string_or("").starts_with(name))
      config.own_splitting =
          std::string(name) + (file["add_prefix_space"].flag_or(false) ? " with a space" : "");
  }
  config.added = read_added_tokens(file["added_tokens_decoder"]);
  for (const auto& [role, token] : roles) config.roles[role] = token.content;
  for (const std::string_view role : kStandardRoles) {
    if (auto entry = roles.extract(std::string(role))) config.special.push_back(entry.mapped());
  }
  for (const auto& [role, token] : roles) config.special.push_back(token);
  config.special.insert(config.special.end(), extras.begin(), extras.end());
  return config;
}

}  // namespace lorafleet::text
