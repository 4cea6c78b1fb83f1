// Runs the backward pass's element-wise works.
#pragma once

#include "kernels/cpu/device/thread_pool.h"
#include "kernels/training/training.h"

namespace lorafleet::kernels::cpu {

void run_work(ThreadPool& threads, const Work& work);

}  // namespace lorafleet::kernels::cpu
