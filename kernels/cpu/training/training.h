// The backward pass on the CPU.
#pragma once

#include "kernels/cpu/context.h"
#include "kernels/cpu/experts/routing.h"
#include "kernels/training/training.h"

namespace lorafleet::kernels::cpu {

class CpuTraining final : public Training {
 public:
  CpuTraining(Context& context, const Routes& routes) : context_(context), routes_(routes) {}

  std::byte* page(int index) const override { return context_.pool->page_at(index); }
  int cols_of(const Rows& rows) const override { return unwrap(rows).cols; }
  const float* floats_of(const Vector* vector) const override { return values_of(vector); }
  int state_key_run() const override { return 1; }

  void upload(void* to, const void* from, size_t bytes) override;
  void download(void* to, const void* from, size_t bytes) override { upload(to, from, bytes); }
  void keep_rows(const Rows& rows, const Table& to) override;
  std::vector<RoutedPair> routes(int rows) override;
  void read_kv(int slot, const model::CachePlace& cache, const Table& to) override;
  void run(const Work& work) override;
  void multiply(std::span<const TableProduct> products) override;
  void multiply_back(const Matrix& weight, int expert, const Table& y_gradient, const Table& in_gradient,
                     float* scratch) override;
  void add_up(const Table& table) override;

 private:
  Context& context_;
  const Routes& routes_;
};

}  // namespace lorafleet::kernels::cpu
