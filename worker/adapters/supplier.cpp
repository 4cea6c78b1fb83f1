// The two slow tiers.
#include "worker/adapters/supplier.h"

#include "base/error.h"
#include "messages/cache_key.h"

namespace lorafleet::worker {

std::string refusal_of(const std::function<void()>& load) {
  try {
    load();
    return {};
  } catch (const InputError& error) {
    return error.what();
  } catch (const std::bad_alloc&) {
    return "the worker has too little host memory for it";
  }
}

Supplier::Supplier(const messages::ConnectionSetup& scheduler, DiskCache disk, OnFatal on_fatal)
    : fetcher_(scheduler), disk_(std::move(disk)), thread_(std::move(on_fatal)) {}

void Supplier::get(std::vector<std::string> digests, std::function<void(Supply)> then) {
  thread_.post([this, digests = std::move(digests), then = std::move(then)] {
    Supply supply;
    supply.error = refusal_of([&] {
      for (const std::string& digest : digests) {
        if (std::optional<Content> content = find_or_fetch(digest, supply.tier))
          supply.contents.push_back(std::move(*content));
      }
    });
    if (!stopping_.stop_requested()) then(std::move(supply));
  });
}

// Nothing if stopped.
std::optional<Content> Supplier::find_or_fetch(const std::string& digest, messages::Tier& tier) {
  if (std::optional<Content> kept = disk_.find(digest)) {
    ++disk_hits_;
    return kept;
  }
  tier = messages::Tier::kStore;
  std::optional<Content> fetched = fetcher_.fetch(messages::digest_in(digest), stopping_.get_token());
  if (fetched) {
    ++fetches_;
    disk_.insert(digest, *fetched);
  }
  return fetched;
}

void Supplier::stop() {
  stopping_.request_stop();
  thread_.abandon();
}

}  // namespace lorafleet::worker
