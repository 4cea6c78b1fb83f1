// A cached image is known by its tenant, its digest, and the digests of the adapters that change the tower.
#include "worker/images/encoder.h"

#include <fmt/format.h>

#include "base/error.h"
#include "worker/adapters/supplier.h"

namespace lorafleet::worker {
namespace {

constexpr size_t kMostDecodedImages = 8;
constexpr uint64_t kFeatureCacheBytes = uint64_t{256} << 20;

}  // namespace

ImageEncoder::ImageEncoder(RankDevices& shards, StepRunner& ranks, OnFatal on_fatal)
    : shards_(shards), ranks_(ranks), decoder_(std::move(on_fatal)) {}

void ImageEncoder::encode(messages::EncodeImages order, const ResidentParts& residents,
                          std::function<void(messages::ImagesEncoded)> on_encoded) {
  if (shards_.tower() == nullptr) return on_encoded({order.id, shards_.why_no_tower()});
  const auto job = std::make_shared<Job>();
  job->key_prefix = fmt::format("{}:{}", order.scope.size(), order.scope);
  for (const auto [resident, strength] : order.adapters) {
    const HostParts& parts = residents.at(resident);
    if (!parts.why_no_images.empty())
      return on_encoded(
          {order.id, "the adapter's change to the tower is not supported: " + parts.why_no_images});
    if (!parts.tower) continue;
    job->adapters.push_back({parts.tower, strength});
    job->key_prefix += fmt::format(" {} {:a}", parts.digest, strength);
  }
  job->features.resize(order.images.size());
  job->order = std::move(order);
  job->on_encoded = std::move(on_encoded);
  {
    const std::scoped_lock lock(mutex_);
    jobs_[job->order.id] = job;
  }
  ranks_.post_between_steps([this, job] {
    line_.push_back(job);
    start_images();
  });
}

std::vector<Features> ImageEncoder::features_of(messages::EncodingId id) const {
  const std::scoped_lock lock(mutex_);
  return jobs_.at(id)->features;
}

void ImageEncoder::drop(messages::EncodingId id) {
  const std::scoped_lock lock(mutex_);
  if (const auto job = jobs_.extract(id)) job.mapped()->dropped = true;
}

void ImageEncoder::clear() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, job] : std::exchange(jobs_, {})) job->dropped = true;
}

void ImageEncoder::answer(Job& job, const std::string& error) {
  if (error.empty() && (job.unfinished > 0 || job.next_image < job.features.size())) return;
  if (job.on_encoded) std::exchange(job.on_encoded, {})({job.order.id, error});
}

void ImageEncoder::start_images() {
  while (!line_.empty() && works_.size() < kMostDecodedImages) {
    const std::shared_ptr<Job> job = std::move(line_.front());
    line_.pop_front();
    if (job->dropped) answer(*job, "the request has ended");
    if (!job->on_encoded) continue;
    if (job->next_image < job->features.size()) start_image(job, job->next_image++);
    if (job->next_image < job->features.size()) line_.push_back(job);
    answer(*job, "");
  }
}

void ImageEncoder::start_image(const std::shared_ptr<Job>& job, size_t index) {
  messages::Image image = std::move(job->order.images[index]);
  if (image.file.empty()) return;
  const std::string key = job->key_prefix + " " + image.digest;
  const auto under_way = std::ranges::find(works_, key, &Work::key);
  const Features* cached = cache_.use(key);
  if (cached != nullptr || under_way != works_.end()) ++cache_hits_;
  if (cached != nullptr) {
    job->features[index] = *cached;
    return;
  }
  ++job->unfinished;
  if (under_way != works_.end()) return under_way->askers.push_back({job, index});
  Work& work = works_.emplace_back(Work{key, job->adapters, {{job, index}}});
  decoder_.post([this, &work, image = std::move(image)] {
    std::vector<View> views;
    const std::string error = refusal_of([&] { views = views_of(shards_.tower()->vision(), image); });
    ranks_.post_between_steps([this, &work, views, error] { on_views(work, views, error); });
  });
}

void ImageEncoder::on_views(Work& work, const std::vector<View>& views, const std::string& error) {
  if (!error.empty()) return finish(work, error);
  const Tower& tower = *shards_.tower();
  const model::VisionSpec& vision = tower.vision();
  const size_t view_floats = static_cast<size_t>(views.front().patches() / vision.patches_per_token()) *
                             vision.levels() * vision.tower.ends.features;
  work.features = std::make_shared<std::vector<float>>(views.size() * view_floats);
  for (const View& view : views)
    work.waiting.push_back({view, work.adapters, work.features->data() + work.waiting.size() * view_floats});
  if (!tower.fits({&work.waiting.front(), 1}))
    return finish(work,
                  "the tower has no room for an image so large, or for LoRAs whose ranks add up to over 256");
  if (!std::exchange(tower_is_posted_, true)) ranks_.post_between_steps([this] { run_tower(); });
}

// It goes round the images, a view each, and those that had a turn move to the back.
void ImageEncoder::begin_pass() {
  std::vector<TowerInput> inputs;
  while (true) {
    const auto next = std::ranges::find_if(works_, [](const Work& work) { return !work.waiting.empty(); });
    if (next == works_.end()) break;
    inputs.push_back(next->waiting.front());
    if (!shards_.tower()->fits(inputs)) {
      inputs.pop_back();
      break;
    }
    next->waiting.pop_front();
    works_.splice(works_.end(), works_, next);
  }
  if (!inputs.empty()) shards_.tower()->begin(std::move(inputs));
}

void ImageEncoder::run_tower() {
  Tower& tower = *shards_.tower();
  if (tower.is_busy()) tower.run_slice();
  if (!tower.is_busy()) {
    std::vector<Work*> ended;
    for (Work& work : works_) {
      const bool is_wanted =
          !std::ranges::all_of(work.askers, [](const auto& asker) { return asker.first->dropped.load(); });
      if (work.features && (work.waiting.empty() || !is_wanted)) ended.push_back(&work);
    }
    for (Work* work : ended) finish(*work, work->waiting.empty() ? "" : "the request has ended");
    begin_pass();
  }
  tower_is_posted_ = tower.is_busy();
  if (tower_is_posted_) ranks_.post_between_steps([this] { run_tower(); });
}

void ImageEncoder::finish(Work& work, const std::string& error) {
  if (error.empty()) {
    const uint64_t bytes = work.features->size() * sizeof(float);
    cache_.make_room(bytes, kFeatureCacheBytes);
    if (bytes <= kFeatureCacheBytes) cache_.put(work.key, work.features, bytes);
    ++encoded_images_;
  }
  for (const auto& [job, index] : work.askers) {
    job->features[index] = work.features;
    --job->unfinished;
    answer(*job, error);
  }
  works_.remove_if([&](const Work& other) { return &other == &work; });
  ranks_.post_between_steps([this] { start_images(); });
}

}  // namespace lorafleet::worker
