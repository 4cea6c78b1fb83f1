// A request as the scheduler holds it: all that is needed to resume it on any replica.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "messages/steps.gen.h"
#include "model/split_tiles.h"

namespace lorafleet::scheduler {

using Time = std::chrono::steady_clock::time_point;

// Names one stay of a request on a replica. The router issues them from 1.
enum class Ticket : uint64_t {};

// What an adapter costs a replica, and what it asks of a request.
struct AdapterSize {
  int tiles = 0;
  int max_groups = 0;
  int vocab = 0;                               // Its tokens are those below this.
  bool runs_alone = false;                     // In no stack, and at strength 1.
  std::vector<model::SplitTiles> split_tiles;  // On replicas of several ranks; `tiles` is on one.

  int vocab_or(int base) const { return vocab > 0 ? vocab : base; }
  int pages(int tiles_per_page, model::Split split) const {
    return (tiles_in(split_tiles, split, tiles) + tiles_per_page - 1) / tiles_per_page;
  }
};

struct FirstAdmission {
  int cached_tokens = 0;  // Of the prompt.
  int queued_us = 0;
};

// What travels with it beside its tokens.
size_t attached_bytes(const messages::Submit& submit);

struct Request {
  Ticket ticket = {};
  messages::Submit submit;                 // Its tokens and score_from move on as tokens are confirmed.
  std::vector<AdapterSize> adapter_sizes;  // One for each of submit.adapters.
  Time arrival;                            // At the scheduler.
  std::optional<FirstAdmission> first_admission;
  bool implicated = false;                 // In a crash, and not cleared since.
  messages::ConstraintId constraint = {};  // The batcher sets it.

  int length() const { return static_cast<int>(submit.tokens.size()); }
  int generated() const { return length() - submit.prompt_length; }
  bool interrupted() const { return submit.resumed && generated() > 0; }  // In the middle of its stream.
  bool pools() const { return submit.pooling != model::Pooling::kNone; }
  int first_pooled() const { return submit.pooling == model::Pooling::kLast ? length() - 1 : 0; }
  // The position of the next token to report.
  int next_position() const { return scoring() ? submit.score_from : length(); }
  bool scoring() const { return generated() == 0 && submit.score_from > 0 && submit.score_from < length(); }

  // Names the prompt that it is about to compute, if other choices have that too; otherwise 0. A short prompt
  // is not worth the steps that they would wait for it.
  messages::RequestId shared_prompt() const {
    constexpr int kLeastSharedTokens = 24;
    const bool shares = generated() == 0 && !scoring() && submit.prompt_length >= kLeastSharedTokens;
    return shares ? submit.first_of_prompt : messages::RequestId{};
  }

  // Takes the token at next_position().
  void confirm(model::Token token) {
    if (scoring()) {
      ++submit.score_from;
    } else {
      submit.tokens.push_back(token);
    }
  }

  messages::Finish finish() const;
  // The scratch space that one of its rows needs.
  int row_groups() const;
};

}  // namespace lorafleet::scheduler
