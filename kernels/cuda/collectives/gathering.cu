// Moves a step's drawn tokens between the slots and a list that can be broadcast.
#include "kernels/cuda/collectives/gathering.h"
#include "kernels/cuda/device/launch.cuh"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void move_token(const SlotsView slots, const RowPlace* places, model::Token* tokens, int count,
                           TokenMove move) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i >= count) return;
  model::Token& held =
      slots.tokens[static_cast<int64_t>(places[i].slot) * slots.max_tokens + places[i].position];
  if (move == TokenMove::kFromSlots) {
    tokens[i] = held;
  } else {
    held = tokens[i];
  }
}

}  // namespace

void move_tokens(const Queue& queue, const SlotsView& slots, const RowPlace* places, model::Token* tokens,
                 int count, TokenMove move) {
  launch(queue, move_token, {.blocks = dim3(divide_up(count, kThreads)), .threads = kThreads}, slots, places,
         tokens, count, move);
}

}  // namespace lorafleet::kernels::cuda
