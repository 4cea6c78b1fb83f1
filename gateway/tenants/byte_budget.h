// Bounds the memory that requests of one kind take at a gateway, for each tenant and in all.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

namespace lorafleet::gateway {

// For any thread. A claim that is nearly alone may exceed its tenant's limit, so that the limits on one
// request are the only ones that a lone request meets. Small claims are granted beside large ones.
class ByteBudget {
 public:
  static constexpr uint64_t kSmallBytes = 64 << 10;

  // `what` ends the sentence "the tenant has too many bytes of ...".
  ByteBudget(uint64_t bytes_per_tenant, std::string what)
      : limit_(bytes_per_tenant), what_(std::move(what)) {}

  // Its bytes count until it is destroyed.
  class Claim {
   public:
    Claim(std::shared_ptr<ByteBudget> budget, std::string tenant);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    void resize(uint64_t bytes);  // Throws a 429, and then stays as it was.

   private:
    std::shared_ptr<ByteBudget> budget_;
    std::string tenant_;
    uint64_t bytes_ = 0;
  };

 private:
  struct Held {
    uint64_t bytes = 0;
    int claims = 0;
  };

  uint64_t limit_;
  std::string what_;
  std::mutex mutex_;
  std::unordered_map<std::string, Held> tenants_;
  uint64_t total_ = 0;
};

}  // namespace lorafleet::gateway
