// Gloo's connections between the nodes of a replica, with one end a node.
#pragma once

#include <memory>

#include "kernels/collectives.h"

namespace gloo {
class Context;
}

namespace lorafleet::kernels::cpu {

// One thread calls all but `abort`. The operations are those of Collectives, over nodes.
class Mesh {
 public:
  explicit Mesh(const GroupSetup& group);

  void all_reduce(float* values, size_t count);
  void gather(const std::byte* own, std::byte* all, size_t bytes);
  void broadcast(std::byte* values, size_t bytes);
  void abort();

 private:
  std::shared_ptr<gloo::Context> context_;
};

}  // namespace lorafleet::kernels::cpu
