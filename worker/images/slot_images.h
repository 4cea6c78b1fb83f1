// Where each slot's images lie among its positions, and what that means for a step's rows.
#pragma once

#include "worker/images/encoder.h"

namespace lorafleet::worker {

class SlotImages {
 public:
  SlotImages(const model::ModelSpec& spec, const ImageEncoder& encoder) : spec_(spec), encoder_(encoder) {}

  // Call it for every step, before add_to.
  void open(std::span<const messages::SlotOpening> openings);
  // Gives the batch its images' features, its coordinates, and the runs whose rows see each other.
  void add_to(kernels::Batch& batch) const;
  void drop(messages::EncodingId id);
  void clear() { slots_.clear(); }

 private:
  struct Span {
    model::ImageSpan place;
    std::shared_ptr<const float> features;  // Null if it lies in the cached prefix.
  };

  struct Slot {
    messages::EncodingId encoding = {};
    std::vector<Span> spans;
  };

  static kernels::Coordinates coordinates_at(std::span<const Span> spans, int position);
  size_t token_floats() const { return static_cast<size_t>(spec_.vision->levels()) * spec_.hidden; }

  const model::ModelSpec& spec_;
  const ImageEncoder& encoder_;
  std::map<int, Slot> slots_;
};

}  // namespace lorafleet::worker
