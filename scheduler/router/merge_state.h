// Which adapters one replica has folded into its weights, and which it is to.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/requests.gen.h"
#include "scheduler/router/adapter_refs.h"

namespace lorafleet::scheduler {

using Stack = std::vector<messages::AdapterChoice>;

// The digests that NAME[:STRENGTH],... means now. Throws NotFoundError, or InputError if a replica whose
// vocabulary is `vocab` cannot merge it.
Stack resolve_merge(const std::string& text, const AdapterRefs& catalog, int vocab);

// A replica follows its names to their new versions. While they cannot be merged, it serves every adapter.
class MergeState {
 public:
  void wish(std::string text);
  // Call it after a request to merge, and after any change to the catalog.
  void follow(const AdapterRefs& catalog, int vocab);

  // Call it while the replica has no request. It returns what to merge, if the weights must change.
  std::optional<Stack> begin();
  // Returns what `begin` gave, or nothing if no merge is under way.
  Stack end(const std::string& error);

  bool settled() const { return !in_hand_ && wanted_ == merged_; }
  bool merged() const { return !merged_.empty(); }
  // Whether it takes a request for `adapters` once it has settled.
  bool will_serve(const Stack& adapters) const;
  const std::string& error() const { return error_; }
  void describe(messages::ReplicaStatus& status) const;

 private:
  std::string text_;
  std::string error_;
  Stack wanted_;
  Stack merged_;
  std::optional<Stack> in_hand_;
  Stack refused_;  // By the worker; not tried again until the operator asks again.
  std::string refusal_;
};

}  // namespace lorafleet::scheduler
