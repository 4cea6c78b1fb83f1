// What transformers reads beside tokenizer.json: which tokens have a role, and which were added later.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "text/files.h"
#include "text/pipeline/added_tokens.h"

namespace lorafleet::text {

struct TokenizerConfig {
  static TokenizerConfig load(const Files& files);

  std::vector<AddedToken> added;             // From added_tokens_decoder, in the order of their ids.
  std::vector<AddedToken> special;           // Those with a role, then the extra ones.
  std::map<std::string, std::string> roles;  // Such as "eos_token" to "</s>".
  // Set if transformers ignores how tokenizer.json splits text, and saves its class's own way instead.
  std::string own_splitting;
};

}  // namespace lorafleet::text
