// Takes a row through each step of `combine` in turn, in its thread's scratch space.
#include "kernels/cpu/linear/combine.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/linear/epilogue.h"
#include "kernels/cpu/linear/linear.h"

namespace lorafleet::kernels::cpu {
namespace {

void gather_columns(const Columns& columns, int row, int count, std::vector<float>& to) {
  to.resize(count);
  const float* from = unwrap(*columns.rows).row(row);
  const int run = columns.order.run == 0 ? count : columns.order.run;
  if (run == 1 && columns.order.stride == 0)
    return std::fill(to.begin(), to.end(), from[columns.order.first]);
  for (int col = 0; col < count; col += run) std::copy_n(from + columns.order.place_of(col), run, &to[col]);
}

}  // namespace

void combine_rows(Context& context, const Extras& extras, const CombineArgs& args) {
  const CpuRows& out = unwrap(*args.out);
  const int norm_cols = args.norm_cols == 0 ? out.cols : args.norm_cols;
  const RowNorms norms(extras, args.norm);
  const RowNorms next_norms(extras, args.next_norm);
  for_each_row(context.threads, context.step.batch().rows, [&](int row) {
    thread_local std::vector<float> values;
    thread_local std::vector<float> gates;
    gather_columns(args.in, row, out.cols, values);
    for (int col = 0; col < out.cols && args.norm.weight != nullptr; col += norm_cols)
      normalize(norms.of(row), &values[col], &values[col], norm_cols);
    multiply_by(args.multiplier, values.data(), out.cols);
    if (args.gate.rows != nullptr) {
      gather_columns(args.gate, row, out.cols, gates);
      multiply_by_activated(args.activation, gates.data(), values.data(), out.cols);
    }
    if (args.added != nullptr)
      add_multiple(args.added_multiplier, unwrap(*args.added).row(row), values.data(), out.cols);
    std::ranges::copy(values, out.row(row));

    if (args.normed == nullptr) return;
    if (args.next_norm.weight != nullptr)
      normalize(next_norms.of(row), values.data(), values.data(), out.cols);
    std::ranges::copy(values, unwrap(*args.normed).row(row));
  });
}

}  // namespace lorafleet::kernels::cpu
