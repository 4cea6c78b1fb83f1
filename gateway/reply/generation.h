// One completion or chat request being answered: its choices, and the reply or stream that they make.
#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gateway/api/error.h"
#include "gateway/metrics/metrics.h"
#include "gateway/reply/choice.h"
#include "gateway/tenants/byte_budget.h"
#include "gateway/tenants/origin.h"
#include "http/exchange.h"

namespace lorafleet::gateway {

// Built on any thread, then used by the relay's alone.
class Generation {
 public:
  // It keeps the adapters, whatever becomes of their names.
  Generation(GenerationRequest request, std::shared_ptr<const ServedModel> model, ResolvedAdapters adapters,
             std::shared_ptr<http::Exchange> exchange, Metrics& metrics, Time arrival, Origin origin = {});
  Generation(const Generation&) = delete;  // The choices refer to `request_`.
  Generation& operator=(const Generation&) = delete;

  void begin();
  // Choices take memory only from here on. Returns the next one's index. It may be finished at once, and with
  // it the whole request, if it asks for nothing from the model.
  int open_choice(Time now);

  // Choices have consecutive request ids.
  messages::RequestId id_of(int choice) const;
  messages::Submit submit(int choice) const;
  void accept(int choice, const messages::Progress& progress, Time now);

  void fail(const ApiError& error);  // With its own status, unless the stream has started.
  void abandon();                    // The client has left.

  const GenerationRequest& request() const { return request_; }
  int choice_count() const { return request_.n * static_cast<int>(request_.prompts.size()); }
  int opened_choices() const { return std::ssize(choices_); }
  bool finished(int choice) const { return choices_[choice].finished(); }
  bool done() const { return status_ != 0; }
  int status() const { return status_; }  // How it ended.
  Time arrival() const { return arrival_; }
  const Origin& origin() const { return origin_; }
  const std::vector<std::string>& versions() const { return adapters_.versions; }
  int64_t prompt_tokens() const { return prompt_tokens_; }
  Tally tally() const {
    return {status_ == 200 ? prompt_tokens_ : read_tokens_, cached_tokens_, generated_tokens_};
  }

 private:
  void publish(Choice& choice, Time now);
  void count_held_bytes();
  void complete(Time now);
  void send_event(const std::string& json) { send("data: " + json + "\n\n"); }
  void send(std::string events);
  void end_blocks();
  std::string usage_member() const;
  std::string pooled_reply();
  std::string envelope(const std::string& choices, bool with_usage);

  const GenerationRequest request_;
  std::shared_ptr<const ServedModel> model_;
  ResolvedAdapters adapters_;
  std::shared_ptr<http::Exchange> exchange_;
  Time arrival_;
  Origin origin_;
  RequestMeter meter_;
  uint64_t first_id_ = 0;
  std::string heading_;                  // The members that every chunk repeats.
  std::unique_ptr<BlockWriter> blocks_;  // Null for a completion, and for a chat of its own dialect.

  std::vector<uint64_t> seeds_;  // By prompt.
  std::deque<Choice> choices_;
  std::vector<bool> prompt_read_;
  int unfinished_ = 0;
  int64_t prompt_tokens_ = 0;
  int64_t read_tokens_ = 0;  // Of the prompts that the scheduler has answered.
  int64_t cached_tokens_ = 0;
  int64_t generated_tokens_ = 0;
  size_t held_bytes_ = 0;
  std::shared_ptr<ByteBudget::Claim> claim_;  // Only of a large reply.
  bool streaming_ = false;
  int status_ = 0;
};

}  // namespace lorafleet::gateway
