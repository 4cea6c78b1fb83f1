// Counts each tenant's waiting requests.
#include "scheduler/router/queue_limit.h"

#include <algorithm>

namespace lorafleet::scheduler {
namespace {

int places_taken_by(const messages::Submit& submit) {
  constexpr size_t kBytesPerPlace = 2048 * sizeof(model::Token);
  return 1 + static_cast<int>((submit.prompt_length * sizeof(model::Token) + attached_bytes(submit)) /
                              kBytesPerPlace);
}

}  // namespace

void QueueLimit::enter(const RoutedRequest& tracked) {
  const messages::Submit& submit = tracked.request.submit;
  if (submit.background) return;
  Tenant& tenant = tenants_[submit.tenant];
  waiting_ += places_taken_by(submit);
  tenant.waiting += places_taken_by(submit);
  tenant.share = submit.share;
  if (!submit.resumed) tenant.refusable.emplace(submit.priority, tracked.serial);
}

void QueueLimit::leave(const RoutedRequest& tracked) {
  const messages::Submit& submit = tracked.request.submit;
  if (submit.background) return;
  const auto tenant = tenants_.find(submit.tenant);
  waiting_ -= places_taken_by(submit);
  tenant->second.waiting -= places_taken_by(submit);
  tenant->second.refusable.erase({submit.priority, tracked.serial});
  if (tenant->second.waiting == 0) tenants_.erase(tenant);
}

QueueLimit::Verdict QueueLimit::judge(const messages::Submit& submit) const {
  if (submit.resumed || submit.background || waiting_ < limit_) return {};
  const auto load_of = [](const auto& entry) { return entry.second.waiting / entry.second.share; };
  const auto heaviest = std::ranges::max_element(tenants_, {}, load_of);
  const auto own = tenants_.find(submit.tenant);
  const double own_load =
      ((own == tenants_.end() ? 0 : own->second.waiting) + 1.0 * places_taken_by(submit)) / submit.share;
  if (heaviest == tenants_.end() || heaviest == own || load_of(*heaviest) <= own_load)
    return {.admitted = false};
  // If all of a tenant's requests are resumed ones, they are exempt from the limit and block no one else.
  const auto& refusable = heaviest->second.refusable;
  return {.displaced = refusable.empty() ? std::nullopt : std::optional(refusable.rbegin()->second)};
}

}  // namespace lorafleet::scheduler
