// Resolves the merge that an operator asked of a replica, and tracks the one change of weights that may be
// under way.
#include "scheduler/router/merge_state.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "config/stack.h"

namespace lorafleet::scheduler {

Stack resolve_merge(const std::string& text, const AdapterRefs& catalog, int vocab) {
  const std::vector<config::StackItem> items = config::parse_stack(text);
  Stack stack;
  for (const auto& [name, strength] : items) {
    const std::optional<std::string> digest = catalog.digest_of(name);
    if (!digest) throw NotFoundError(fmt::format("no adapter is served as '{}'", name));
    const AdapterSize size = *catalog.size_of(*digest);
    if (size.runs_alone && (items.size() > 1 || strength != 1)) {
      throw InputError(
          fmt::format("'{}' uses DoRA, or replaces weights or the tokenizer, so it merges only alone and at "
                      "strength 1",
                      name));
    }
    if (size.vocab_or(vocab) != vocab) {
      throw InputError(
          fmt::format("'{}' changes the size of the vocabulary, which a running replica cannot; serve it "
                      "unmerged, or write a checkpoint with `lorafleet adapter merge`",
                      name));
    }
    stack.push_back({*digest, strength});
  }
  return stack;
}

void MergeState::wish(std::string text) {
  text_ = std::move(text);
  refused_.clear();
}

void MergeState::follow(const AdapterRefs& catalog, int vocab) {
  try {
    wanted_ = resolve_merge(text_, catalog, vocab);
    if (!wanted_.empty() && wanted_ == refused_) throw InputError(refusal_);
    error_.clear();
  } catch (const InputError& error) {
    wanted_.clear();
    error_ = error.what();
  }
}

std::optional<Stack> MergeState::begin() {
  if (in_hand_ || wanted_ == merged_) return std::nullopt;
  in_hand_ = wanted_;
  return in_hand_;
}

Stack MergeState::end(const std::string& error) {
  if (!in_hand_) return {};
  Stack ordered = *std::exchange(in_hand_, std::nullopt);
  merged_ = error.empty() ? ordered : Stack{};
  if (!error.empty()) {
    refused_ = ordered;
    refusal_ = error;
  }
  return ordered;
}

bool MergeState::will_serve(const Stack& adapters) const {
  return wanted_.empty() || std::ranges::is_permutation(wanted_, adapters);
}

void MergeState::describe(messages::ReplicaStatus& status) const {
  status.merge = text_;
  status.merge_error = error_;
  if (in_hand_) status.state = "merging";
}

}  // namespace lorafleet::scheduler
