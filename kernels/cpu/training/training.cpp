// Copies what a step has computed, and hands the rest to the kernels.
#include "kernels/cpu/training/training.h"

#include <cstring>

#include "kernels/cpu/training/products.h"
#include "kernels/cpu/training/works.h"

namespace lorafleet::kernels::cpu {

void CpuTraining::upload(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

void CpuTraining::keep_rows(const Rows& rows, const Table& to) {
  const CpuRows& from = unwrap(rows);
  run(CopyRows{.from = {from.row(0), to.rows, from.cols, static_cast<int64_t>(from.stride)}, .to = to});
}

std::vector<RoutedPair> CpuTraining::routes(int rows) {
  std::vector<RoutedPair> pairs;
  for (int row = 0; row < rows; ++row) {
    for (const Choice& choice : routes_.of(row)) pairs.push_back({choice.expert, choice.weight});
  }
  return pairs;
}

void CpuTraining::read_kv(int slot, const model::CachePlace& cache, const Table& to) {
  const int kv_heads = cache.heads.kv_heads;
  const int size = cache.heads.head_dim;
  const int* tables = context_.step.slot(slot).page_tables;
  with_kv_type(context_.setup.pages, [&]<class Element>(Element) {
    context_.threads.run(ceil_div(to.rows, kSpanTokens) * kv_heads, [&](int task, int /*thread*/) {
      const int first = task / kv_heads * kSpanTokens;
      const int head = task % kv_heads;
      const auto* span = reinterpret_cast<const Element*>(context_.pool->span_at(tables, cache, head, first));
      for (int token = 0; token < std::min(kSpanTokens, to.rows - first); ++token) {
        float* key = to.row(first + token) + head * size;
        for (int i = 0; i < size; ++i) {
          key[i] = widen(span[i * kSpanTokens + token]);
          key[kv_heads * size + i] = widen(span[(kSpanTokens + token) * size + i]);
        }
      }
    });
  });
}

void CpuTraining::run(const Work& work) { run_work(context_.threads, work); }

void CpuTraining::multiply(std::span<const TableProduct> products) {
  multiply_tables(context_.threads, products);
}

void CpuTraining::multiply_back(const Matrix& weight, int expert, const Table& y_gradient,
                                const Table& in_gradient, float* scratch) {
  const CpuMatrix& matrix = unwrap(weight);
  const auto panels =
      std::span(matrix.panels).subspan(expert * matrix.panels_per_copy, matrix.panels_per_copy);
  multiply_by_panels(context_.threads, {matrix, panels, y_gradient, in_gradient, scratch});
}

void CpuTraining::add_up(const Table& table) {
  if (context_.setup.parallel())
    context_.setup.collectives->all_reduce(table.data, table.rows * table.stride, DType::kFloat32, nullptr);
}

}  // namespace lorafleet::kernels::cpu
