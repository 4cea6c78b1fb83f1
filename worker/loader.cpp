// The scheduler's store, then the host cache, then the pool.
#include "worker/loader.h"

#include <spdlog/spdlog.h>

#include "config/error.h"
#include "worker/packer.h"

namespace lorafleet::worker {

Loader::Loader(kernels::Backend& backend, const kernels::BackendSetup& setup, model::AdapterBase base,
               const messages::ConnectionSetup& scheduler, uint64_t host_cache_bytes, OnFatal on_fatal)
    : backend_(backend),
      setup_(setup),
      base_(std::move(base)),
      fetcher_(scheduler),
      cache_(host_cache_bytes),
      thread_(std::move(on_fatal)) {}

void Loader::place(messages::PlaceAdapter order, std::stop_token stop,
                   std::function<void(Placement)> on_placed) {
  thread_.post([this, order = std::move(order), stop = std::move(stop), on_placed = std::move(on_placed)] {
    Placement placement{.reply = {.resident = order.resident}};
    try {
      const HostCache::Packed packed = pack(order.digest, stop);
      if (stop.stop_requested()) return;
      auto resident = backend_.place_adapter(*packed, order.pages);
      placement.adapter = resident.get();
      residents_.emplace(order.resident, std::move(resident));
    } catch (const InputError& error) {
      placement.reply.error = error.what();
    } catch (const std::bad_alloc&) {
      placement.reply.error = "the worker has too little host memory to read it";
    }
    if (!placement.adapter)
      spdlog::warn("cannot load adapter {:.12}: {}", order.digest, placement.reply.error);
    on_placed(std::move(placement));
  });
}

// Null if stopped.
HostCache::Packed Loader::pack(const std::string& digest, const std::stop_token& stop) {
  if (HostCache::Packed cached = cache_.find(digest)) return cached;
  const std::optional<FetchedContent> content = fetcher_.fetch(digest, stop);
  if (!content) return nullptr;
  const model::Adapter adapter = read_adapter(setup_.spec, content->files(), base_);
  const Packing packing = worker::pack(backend_, setup_, adapter, base_.weights());
  cache_.insert(digest, packing.adapter, packing.tiles * setup_.pages.tile_bytes());
  return packing.adapter;
}

void Loader::evict(messages::ResidentId resident) {
  thread_.post([this, resident] { residents_.erase(resident); });
}

void Loader::clear(std::function<void()> then) {
  thread_.post([this, then = std::move(then)] {
    residents_.clear();
    then();
  });
}

}  // namespace lorafleet::worker
