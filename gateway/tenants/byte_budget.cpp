// Counts claims by tenant.
#include "gateway/tenants/byte_budget.h"

#include <fmt/format.h>

#include "gateway/api/error.h"

namespace lorafleet::gateway {
namespace {

constexpr int kMostSmallClaims = 1024;
// All tenants together get so many times the limit of one. Even then a tenant gets kAlwaysGrantedBytes.
constexpr uint64_t kLimitsInAll = 4;
constexpr uint64_t kAlwaysGrantedBytes = 1 << 20;

}  // namespace

ByteBudget::Claim::Claim(std::shared_ptr<ByteBudget> budget, std::string tenant)
    : budget_(std::move(budget)), tenant_(std::move(tenant)) {
  const std::scoped_lock lock(budget_->mutex_);
  ++budget_->tenants_[tenant_].claims;
}

ByteBudget::Claim::~Claim() {
  const std::scoped_lock lock(budget_->mutex_);
  const auto held = budget_->tenants_.find(tenant_);
  held->second.bytes -= bytes_;
  budget_->total_ -= bytes_;
  if (--held->second.claims == 0) budget_->tenants_.erase(held);
}

void ByteBudget::Claim::resize(uint64_t bytes) {
  const std::scoped_lock lock(budget_->mutex_);
  const uint64_t limit = budget_->limit_;
  Held& held = budget_->tenants_.at(tenant_);
  const uint64_t own_others = held.bytes - bytes_;
  const uint64_t all_others = budget_->total_ - bytes_;
  if (bytes > bytes_ && (bytes > kSmallBytes || held.claims > kMostSmallClaims)) {
    if (own_others + bytes > limit && own_others > limit / 4)
      throw ApiError(429,
                     fmt::format("this tenant is at its limit of {} bytes of {}", limit, budget_->what_));
    if (all_others + bytes > kLimitsInAll * limit && all_others > limit &&
        own_others + bytes > kAlwaysGrantedBytes)
      throw ApiError(429, fmt::format("the gateway is at its limit of {} bytes of {}", kLimitsInAll * limit,
                                      budget_->what_));
  }
  held.bytes = own_others + bytes;
  budget_->total_ = all_others + bytes;
  bytes_ = bytes;
}

}  // namespace lorafleet::gateway
