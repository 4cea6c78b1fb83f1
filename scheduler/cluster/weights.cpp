// Each refusal says how to make the change on purpose.
#include "scheduler/cluster/weights.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/sha.h"

namespace lorafleet::scheduler {

ClusterWeights::ClusterWeights(const BaseDigests& digests) : is_own_(!digests.own.empty()) {
  const auto& [own, stored, accepted] = digests;
  if (!accepted.empty() && !is_digest(accepted))
    throw InputError("--new-base takes the 64 hexadecimal digits of the message that asked for it");
  digest_ = is_own_ ? own : !accepted.empty() ? accepted : stored;
  if (stored.empty() || digest_ == stored || digest_ == accepted) return;
  throw InputError(
      fmt::format("the model's weights are not those that the stored adapters were served on ({:.12}), so "
                  "their answers would "
                  "change. Put the earlier weights back, give another --data-dir, or accept the change with "
                  "--new-base {}",
                  stored, own));
}

std::optional<std::string> ClusterWeights::objection_to(const messages::Weights& weights,
                                                        const OnDecided& on_decided) {
  if (!weights.digest.empty() && !digest_.empty() && weights.digest != digest_) {
    return fmt::format(
        "the scheduler serves another fine-tune or revision of this model: the worker's weights are not {} "
        "({:.12}). "
        "To change to the worker's, restart the scheduler with {}--new-base {}",
        is_own_ ? "those in the scheduler's folder" : "those that the cluster has served", digest_,
        is_own_ ? "them and " : "", weights.digest);
  }
  if (form_ && *form_ != weights.form) {
    return fmt::format(
        "the cluster's replicas have {}, and this worker has {}, so their answers would differ. To change "
        "that, "
        "stop every worker and restart the scheduler",
        *form_, weights.form);
  }
  form_ = weights.form;
  if (digest_.empty() && !weights.digest.empty()) on_decided(digest_ = weights.digest);
  return std::nullopt;
}

}  // namespace lorafleet::scheduler
