// Encodes the images of requests beside the steps, and keeps their features.
#pragma once

#include <list>
#include <mutex>

#include "base/lru.h"
#include "worker/engine/step_runner.h"

namespace lorafleet::worker {

using Features = std::shared_ptr<std::vector<float>>;  // Of one image: [tokens, levels, hidden]

// No call blocks, and any thread may make one. Files are decoded on a thread of their own. The tower runs on
// the thread that starts steps, so the two take turns on the device.
class ImageEncoder {
 public:
  // Stop `ranks` before destroying this.
  ImageEncoder(RankDevices& shards, StepRunner& ranks, OnFatal on_fatal);

  // `on_encoded` is called once, even if the encoding is dropped.
  void encode(messages::EncodeImages order, const ResidentParts& residents,
              std::function<void(messages::ImagesEncoded)> on_encoded);
  // One for each of the order's images, once they are encoded. It is null for one that was skipped.
  std::vector<Features> features_of(messages::EncodingId id) const;
  void drop(messages::EncodingId id);
  void clear();  // Drops all, and keeps the cache.

  uint64_t encoded_images() const { return encoded_images_; }
  uint64_t cache_hits() const { return cache_hits_; }

 private:
  struct Job {
    messages::EncodeImages order;
    std::vector<WeightedLoras> adapters;
    std::string key_prefix;
    std::function<void(messages::ImagesEncoded)> on_encoded;  // Empty once it has been called.
    std::vector<Features> features;
    size_t next_image = 0;
    int unfinished = 0;  // Of the images before `next_image`.
    std::atomic<bool> dropped = false;
  };

  // An image on its way through the tower. It serves every job that asks for it meanwhile.
  struct Work {
    std::string key;
    std::vector<WeightedLoras> adapters;
    std::vector<std::pair<std::shared_ptr<Job>, size_t>> askers;
    std::deque<TowerInput> waiting;  // Its views.
    Features features;
  };

  void start_images();
  void start_image(const std::shared_ptr<Job>& job, size_t index);
  void on_views(Work& work, const std::vector<View>& views, const std::string& error);
  void begin_pass();
  void run_tower();
  void finish(Work& work, const std::string& error);
  static void answer(Job& job, const std::string& error);

  RankDevices& shards_;
  StepRunner& ranks_;
  mutable std::mutex mutex_;
  std::map<messages::EncodingId, std::shared_ptr<Job>> jobs_;  // Only this needs the mutex.
  std::atomic<uint64_t> encoded_images_ = 0;
  std::atomic<uint64_t> cache_hits_ = 0;
  std::deque<std::shared_ptr<Job>> line_;  // Jobs take turns, an image each.
  std::list<Work> works_;
  bool tower_is_posted_ = false;
  Lru<std::string, Features> cache_;
  TaskQueue decoder_;
};

}  // namespace lorafleet::worker
