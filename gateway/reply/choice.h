// One choice of one prompt: the tokens that the gateway holds, and the text that they make.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gateway/reply/block_writer.h"
#include "gateway/reply/chat_message.h"
#include "gateway/reply/logprobs.h"
#include "gateway/reply/stop_strings.h"
#include "gateway/request/request.h"
#include "messages/requests.gen.h"
#include "text/detokenizer.h"

namespace lorafleet::gateway {

class Choice {
 public:
  // `index` counts over all prompts, n to each. The request and the model outlive this.
  Choice(const GenerationRequest& request, const ServedModel& model, int index, uint64_t seed);

  // Starts the choice, or resumes it from what it holds. The caller adds the id and the adapters.
  messages::Submit submit() const;

  // Skips the positions that it holds already, and whatever follows its end. Throws a 500 for a gap, and a
  // 400 for a finished reply that breaks its schema.
  void accept(const messages::Progress& progress);

  // The JSON of what is new since the last call: an item of a reply's `choices`.
  std::string take_json();
  // The members that describe the prompt, each after a comma, and nothing on later calls. A completion has
  // them in each choice, and a chat once, beside its choices.
  std::string take_prompt_members();
  MessageNews take_news();  // What is new, for a BlockWriter.
  std::vector<float> take_pooled() { return std::move(pooled_); }
  ReplyEnd how_it_ended() const;
  size_t untaken_bytes() const {
    constexpr size_t kBytesPerNumber = 12;
    return kBytesPerNumber * pooled_.size() + text_.size() + logprobs_.bytes() + prompt_ids_.size() +
           prompt_scores_.size();
  }
  // Nothing is sent before the first token, not even an echoed prompt.
  bool has_news() const { return finished() || taken_tokens_ < generated_.size(); }

  bool finished() const { return finish_ != messages::Finish::kNone; }
  int generated() const { return std::ssize(generated_); }

 private:
  int prompt_length() const { return std::ssize(prompt_.tokens); }
  void add_from_prompt(const model::ScoredToken& scored);
  void require_not_barred(model::Token token) const;
  void add_generated(const model::ScoredToken& scored);
  void add_token_text(model::Token token);
  void add_text(const std::string& piece);
  void end(messages::Finish finish);
  void deliver();
  void check_schemas() const;
  std::string text_member();
  std::string_view finish_reason() const;

  const GenerationRequest& request_;
  const ServedModel& model_;
  const Prompt& prompt_;
  int index_;
  uint64_t seed_;

  int next_position_;
  std::vector<model::Token> generated_;
  std::vector<float> pooled_;
  messages::Finish finish_ = messages::Finish::kNone;
  std::string stop_reason_ = "null";  // As JSON.

  std::optional<text::Detokenizer> detokenizer_;
  StopStrings stop_strings_;
  std::optional<ChatMessage> message_;  // If it may think or call tools. It then takes all of `text_`.
  LogprobsWriter logprobs_;
  std::string prompt_ids_;  // These two are the insides of JSON arrays, or empty.
  std::string prompt_scores_;
  std::string text_;             // Not yet taken.
  std::string answer_;           // All of it, if a schema is to check it.
  size_t delivered_ = 0;         // The bytes of `text_` that `answer_` has.
  size_t stop_token_bytes_ = 0;  // At the end of `answer_`.
  int characters_;               // Decoded in all, the echo included.
  size_t taken_tokens_ = 0;
};

}  // namespace lorafleet::gateway
