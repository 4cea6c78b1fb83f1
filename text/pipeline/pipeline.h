// The stages of one tokenizer, put together from its files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/json_file.h"
#include "text/pipeline/added_tokens.h"
#include "text/pipeline/bpe.h"
#include "text/pipeline/decoder.h"
#include "text/pipeline/normalizer.h"
#include "text/pipeline/post_processor.h"
#include "text/pipeline/pre_tokenizer.h"
#include "text/tokenizer.h"
#include "text/tokenizer_config.h"

namespace lorafleet::text {

struct Tokenizer::Pipeline {
  struct Token {
    std::string spelling;  // As the decoder sees it; empty for an id without a token.
    TokenBytes decoded;    // After another token.
    bool special = false;
    bool added = false;

    bool operator==(const Token&) const = default;
  };

  Pipeline(const JsonNode& file, const TokenizerConfig& config);

  std::optional<int32_t> find(std::string_view spelling) const;
  // nullptr for an id without a token.
  const Token* token(int32_t id) const;

  Bpe model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::string splitting;      // The settings of those two stages, without what has no effect.
  std::string own_splitting;  // TokenizerConfig's.
  Frame frame;
  Decoder decoder;
  SharedIds added;
  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
  SharedList<Token> tokens;  // By id.
  size_t own_bytes = 0;
  std::optional<SpecialToken> bos;
  std::optional<SpecialToken> eos;

 private:
  void add_token(AddedToken token);
  void set_token(int32_t id, Token token);
  std::optional<SpecialToken> token_with_role(const TokenizerConfig& config, const std::string& role) const;
};

}  // namespace lorafleet::text
