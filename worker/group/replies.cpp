// Node 0 has the tokens and the registration. An error on any node is the replica's.
#include "worker/group/replies.h"

#include <algorithm>
#include <utility>

namespace lorafleet::worker {

using namespace messages;

Replies::Actions Replies::take(int node, Message message) {
  if (auto* result = std::get_if<StepResult>(&message)) return count(node, std::move(*result));
  if (auto* trained = std::get_if<TrainingResult>(&message)) return count(node, std::move(*trained));
  if (auto* placed = std::get_if<AdapterPlaced>(&message)) return count(node, std::move(*placed));
  if (auto* encoded = std::get_if<ImagesEncoded>(&message)) return count(node, std::move(*encoded));
  if (auto* merged = std::get_if<AdaptersMerged>(&message)) return count(node, std::move(*merged));
  if (auto* registration = std::get_if<Register>(&message)) return count(node, std::move(*registration));
  if (std::holds_alternative<Leave>(message)) return count(node, Leave{});
  return {.to_scheduler = {std::move(message)}};
}

Replies::Actions Replies::count(int node, Register reply) {
  const bool drained = registration_.reply.drained || reply.drained;
  if (node == 0) registration_.reply = std::move(reply);
  registration_.reply.drained = drained;
  if (++registration_.nodes < nodes_) return {};
  Actions actions{.to_scheduler = {registration_.reply}};
  if (leaving_) actions.to_scheduler.emplace_back(Leave{});
  return actions;
}

Replies::Actions Replies::count(int /*node*/, Leave leave) {
  leaving_ = true;
  return registration_.nodes < nodes_ ? Actions{} : Actions{.to_scheduler = {leave}};
}

// The scheduler reuses a step's pages once it has the result, so every node must have ended the step.
Replies::Actions Replies::count(int node, StepResult reply) {
  const uint64_t number = reply.number;
  Tally<StepResult>& tally = steps_[number];
  if (node == 0) tally.reply = std::move(reply);
  if (++tally.nodes < nodes_) return {};
  Actions actions;
  actions.to_scheduler.emplace_back(std::move(tally.reply));
  steps_.erase(number);
  return actions;
}

Replies::Actions Replies::count(int node, TrainingResult reply) {
  if (node == 0) training_.reply = std::move(reply);
  if (++training_.nodes < nodes_) return {};
  return {.to_scheduler = {std::exchange(training_, {}).reply}};
}

Replies::Actions Replies::count(int /*node*/, AdapterPlaced reply) {
  Tally<AdapterPlaced>& tally = placements_[reply.resident];
  tally.reply.resident = reply.resident;
  tally.reply.tier = std::max(tally.reply.tier, reply.tier);
  if (tally.reply.error.empty()) tally.reply.error = std::move(reply.error);
  if (++tally.nodes < nodes_) return {};
  Actions actions{.to_scheduler = {tally.reply}};
  if (!tally.reply.error.empty()) actions.to_nodes.emplace_back(EvictAdapter{reply.resident});
  placements_.erase(reply.resident);
  return actions;
}

Replies::Actions Replies::count(int /*node*/, ImagesEncoded reply) {
  const EncodingId id = reply.id;
  Tally<ImagesEncoded>& tally = encodings_[id];
  if (tally.reply.error.empty()) tally.reply = std::move(reply);
  if (++tally.nodes < nodes_) return {};
  return {.to_scheduler = {encodings_.extract(id).mapped().reply}};
}

// After an error the scheduler assumes unmerged weights, so a second round unmerges on every node.
Replies::Actions Replies::count(int /*node*/, AdaptersMerged reply) {
  if (merge_.reply.error.empty()) merge_.reply = std::move(reply);
  if (++merge_.nodes % nodes_ != 0) return {};
  if (merge_.nodes == nodes_ && !merge_.reply.error.empty()) return {.to_nodes = {MergeAdapters{}}};
  return {.to_scheduler = {std::exchange(merge_, {}).reply}};
}

}  // namespace lorafleet::worker
