// A completion or chat request, checked and tokenized: nothing in it can upset the scheduler.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gateway/api/field.h"
#include "gateway/models/catalog_mirror.h"
#include "gateway/models/served_model.h"
#include "gateway/request/tools.h"
#include "messages/requests.gen.h"

namespace lorafleet::gateway {

inline constexpr int kMaxChoicesPerPrompt = 128;
inline constexpr int kMaxChoices = 2048;
inline constexpr int64_t kMaxSubmittedTokens = int64_t{1} << 22;  // n × the tokens of all prompts.

enum class Api : uint8_t { kCompletions, kChat };

// The API that a chat came through.
enum class Dialect : uint8_t { kChat, kResponses, kAnthropic };

struct Prompt {
  std::vector<model::Token> tokens;
  int max_tokens = 0;
  std::string echo;          // The text that the reply starts with.
  std::vector<int> offsets;  // Of each token in `echo`, in characters, if `logprobs` covers those.
  std::vector<messages::Image> images;
  int adapters_from = 0;   // See messages::Submit.
  bool is_adapted = true;  // False if it never invokes its activated LoRA.
};

enum class PoolingRoute : uint8_t { kClassify, kEmbeddings, kRerank, kScore };

// Of a request whose prompts each make one vector.
struct PoolingOptions {
  PoolingRoute route = PoolingRoute::kEmbeddings;
  model::TaskSpec task;
  int dimensions = 0;
  bool base64 = false;
  int queries = 0;  // If embeddings are compared, so many prompts come before the documents'.
  std::vector<std::string> documents;  // For a reranking to repeat.
  int top_n = 0;
};

struct ReplyOptions {
  bool stream = false;
  bool final_usage = false;
  bool continuous_usage = false;
  bool token_ids = false;
  int logprobs = -1;         // The alternatives beside each token's log-probability; -1 for none at all.
  int prompt_logprobs = -1;  // The same for the prompt's tokens, in a member of their own.
  bool reasoning = true;
  bool tokens_as_ids = false;  // Log-probabilities name tokens "token_id:N".
  Dialect dialect = Dialect::kChat;
  std::string settings;  // The members of a response that repeat its request.
};

struct TextOptions {
  std::vector<std::string> stop_strings;
  bool keep_stop = false;
  bool continues_prompt = true;  // If not, the first token loses the space that marks a word's start.
  text::SkipSpecial skip_special = text::SkipSpecial::kYes;
};

struct GenerationRequest {
  Api api = Api::kCompletions;
  std::optional<std::string> id;
  std::string model;  // As the client named it.
  std::vector<Prompt> prompts;
  int n = 1;
  int priority = 0;
  bool score_prompt = false;
  bool open_ended = false;  // The client set no max_tokens.
  std::optional<uint64_t> seed;
  model::Sampling sampling;  // Each choice sets its own seed and index.
  TextOptions text;
  Structure structure;
  ReplyOptions reply;
  std::string cache_salt;
  std::optional<PoolingOptions> pooling;
};

ModelChoice read_model_choice(const Field& body, const std::string& base_name);

// The 400 for a request that is too long. Clients know it by its first words.
[[noreturn]] void refuse_length(const ServedModel& model, const std::string& param, std::string_view need);

// max_completion_tokens if that is given, and otherwise max_tokens.
Field max_tokens_field(const Field& body);

// `model` is the one that the body's choice resolves to. Throws InputError.
GenerationRequest read_request(Api api, const Field& body, const ServedModel& model,
                               Dialect dialect = Dialect::kChat);

}  // namespace lorafleet::gateway
