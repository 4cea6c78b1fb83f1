// The backward pass on a GPU. It runs on the steps' stream.
#pragma once

#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/offload.h"
#include "kernels/cuda/step_view.h"
#include "kernels/training/training.h"

namespace lorafleet::kernels::cuda {

class CudaTraining final : public Training {
 public:
  // `experts` is null for a dense model.
  CudaTraining(const BackendSetup& setup, const StepView& step, const Experts* experts, Offload& offload)
      : setup_(setup), step_(step), experts_(experts), offload_(offload) {}

  std::byte* page(int index) const override;
  int cols_of(const Rows& rows) const override;
  const float* floats_of(const Vector* vector) const override;
  int state_key_run() const override;

  void upload(void* to, const void* from, size_t bytes) override {
    copy(to, from, bytes, cudaMemcpyHostToDevice);
  }
  void download(void* to, const void* from, size_t bytes) override {
    copy(to, from, bytes, cudaMemcpyDeviceToHost);
  }
  void keep_rows(const Rows& rows, const Table& to) override;
  std::vector<RoutedPair> routes(int rows) override;
  void read_kv(int slot, const model::CachePlace& cache, const Table& to) override;
  void run(const Work& work) override;
  void multiply(std::span<const TableProduct> products) override;
  void multiply_back(const Matrix& weight, int expert, const Table& y_gradient, const Table& in_gradient,
                     float* scratch) override;
  void add_up(const Table& table) override;

 private:
  const Queue& queue() const;  // It chooses the GPU, since a call may come outside a step.
  void copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) const;

  const BackendSetup& setup_;
  const StepView& step_;
  const Experts* experts_;
  Offload& offload_;
};

}  // namespace lorafleet::kernels::cuda
