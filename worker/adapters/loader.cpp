// One adapter is fetched while the one before it is packed, so at most two lie in memory as files.
#include "worker/adapters/loader.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"

namespace lorafleet::worker {
namespace {

constexpr size_t kMostPrefetches = 256;

}  // namespace

Loader::Loader(RankDevices& shards, model::AdapterBase base, Supplier& supplier, uint64_t host_cache_bytes,
               OnFatal on_fatal)
    : shards_(shards),
      base_(std::move(base)),
      supplier_(supplier),
      cache_(host_cache_bytes),
      thread_(std::move(on_fatal)) {}

void Loader::place(messages::PlaceAdapter order, std::stop_token stop,
                   std::function<void(Placement)> on_placed) {
  thread_.post([this, order = Order{std::move(order), std::move(stop), std::move(on_placed)}] {
    if (const std::optional<Packing> packing = cache_.find(order.place.digest)) {
      ++host_hits_;
      return fulfil(order, *packing, messages::Tier::kHost, {});
    }
    orders_.push_back(order);
    fetch_next();
  });
}

void Loader::prefetch(std::string digest) {
  thread_.post([this, digest = std::move(digest)] {
    if (prefetches_.size() == kMostPrefetches || cache_.find(digest)) return;
    prefetches_.push_back(digest);
    fetch_next();
  });
}

// What is being fetched stays in its queue, so that later calls for the same digest share the fetch.
void Loader::fetch_next() {
  if (fetching_ || (orders_.empty() && prefetches_.empty())) return;
  fetching_ = true;
  const std::string digest = orders_.empty() ? prefetches_.front() : orders_.front().place.digest;
  supplier_.get({digest}, [this, digest](Supply supply) {
    thread_.post([this, digest, supply = std::move(supply)] { on_supply(digest, supply); });
  });
}

void Loader::on_supply(const std::string& digest, const Supply& supply) {
  const auto for_it = [&](const Order& order) { return order.place.digest == digest; };
  std::vector<Order> orders;
  std::ranges::copy_if(orders_, std::back_inserter(orders), for_it);
  std::erase_if(orders_, for_it);
  std::erase(prefetches_, digest);
  fetching_ = false;
  fetch_next();

  Packing packing;
  const std::string error = !supply.error.empty() ? supply.error : refusal_of([&] {
    const model::Adapter adapter = read_adapter(shards_.spec(), supply.contents.front().files, base_);
    packing = pack(shards_, adapter, base_.weights());
    packing.host.digest = digest;
    cache_.insert(digest, packing, packing.bytes);
  });
  for (const Order& order : orders) fulfil(order, packing, supply.tier, error);
}

void Loader::fulfil(const Order& order, const Packing& packing, messages::Tier tier,
                    const std::string& error) {
  if (order.stop.stop_requested()) return;
  Placement placement{.reply = {.resident = order.place.resident, .tier = tier}, .host = packing.host};
  std::vector<std::unique_ptr<kernels::ResidentAdapter>> slices(shards_.count());
  placement.reply.error = refusal_of([&] {
    if (!error.empty()) throw InputError(error);
    if (model::AdapterLayout{.tiles = packing.tiles}.pages(shards_.first().setup.pages) !=
        std::ssize(order.place.pages)) {
      throw InputError(
          "the scheduler and the worker disagree on its size; they must have the same base weights");
    }
    shards_.for_each([&](int index, Shard& shard) {
      slices[index] = shard.backend->place_adapter(*packing.slices[index], order.place.pages);
    });
  });
  if (placement.reply.error.empty()) {
    for (const auto& slice : slices) placement.slices.push_back(slice.get());
    residents_.emplace(order.place.resident, std::move(slices));
  } else {
    spdlog::warn("cannot load adapter {:.12}: {}", order.place.digest, placement.reply.error);
  }
  order.on_placed(std::move(placement));
}

void Loader::evict(messages::ResidentId resident) {
  thread_.post([this, resident] { residents_.erase(resident); });
}

void Loader::clear(std::function<void()> then) {
  thread_.post([this, then = std::move(then)] {
    orders_.clear();
    prefetches_.clear();
    residents_.clear();
    then();
  });
}

}  // namespace lorafleet::worker
