// A request as the scheduler holds it: all that is needed to resume it on any replica.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "messages/requests.h"

namespace lorafleet::scheduler {

using Time = std::chrono::steady_clock::time_point;

// The scheduler's own name for one Submit. Tickets count up, so they also give the order of arrival.
enum class Ticket : uint64_t {};

// What an adapter costs a replica, and what it asks of a request.
struct AdapterSize {
  int tiles = 0;
  int max_groups = 0;
  int vocab = 0;            // Its tokens are those below this.
  bool runs_alone = false;  // In no stack, and at strength 1.

  int vocab_or(int base) const { return vocab > 0 ? vocab : base; }
  int pages(int tiles_per_page) const { return (tiles + tiles_per_page - 1) / tiles_per_page; }
};

struct Request {
  Ticket ticket = {};
  messages::Submit submit;                 // Its tokens and score_from move on as tokens are confirmed.
  std::vector<AdapterSize> adapter_sizes;  // One for each of submit.adapters.
  std::optional<int> cached_tokens;        // Of its prompt, when it was first admitted.

  int length() const { return static_cast<int>(submit.tokens.size()); }
  int generated() const { return length() - submit.prompt_length; }
  // The position of the next token to report.
  int next_position() const { return scoring() ? submit.score_from : length(); }
  bool scoring() const { return generated() == 0 && submit.score_from > 0 && submit.score_from < length(); }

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
