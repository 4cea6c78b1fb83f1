// Reorders weights into lines and panels.
#include "kernels/cpu/linear/matrix_pack.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/cpu/linear/quantized.h"
#include "kernels/head_matrices.h"
#include "kernels/random.h"

namespace lorafleet::kernels::cpu {
namespace {

constexpr size_t kStorageBytes = size_t{256} << 20;
// Inputs that are packed together: 32 rows of as many stay in the first-level cache.
constexpr int kInputsAtOnce = 128;

// `panel` starts as zeros, which are the padding.
template <class Element>
void pack_panel(const TensorView& rows, const CpuMatrix& matrix, Element* panel) {
  std::array<Element, kInputsAtOnce> row_values;
  for (int64_t first = 0; first < rows.cols; first += kInputsAtOnce) {
    const TensorView block =
        rows.slice({0, rows.rows}, {first, std::min<int64_t>(kInputsAtOnce, rows.cols - first)});
    for (int row = 0; row < block.rows; ++row) {
      block.read_row(row, row_values.data(), matrix.dtype);
      Element* lines = panel + first * kLineCols;
      for (int input = 0; input < block.cols; ++input)
        lines[place_in_lines<Element>(matrix.paired, input, row)] = row_values[input];
    }
  }
}

// Panels of several formats lie end to end, and float lines must start at a cache line.
size_t bytes_of(const CpuMatrix& matrix, const Panel& panel) {
  constexpr size_t kAlignment = 64;
  if (panel.groups == nullptr) return size_of(matrix.dtype) * kLineCols * round_up(matrix.in, 2);
  return (panel_bytes(panel.coding, *panel.groups) + kAlignment - 1) / kAlignment * kAlignment;
}

// A tensor may have another type than the config states, and must not lose bits for that.
DType packed_dtype(const BackendSetup& setup, std::span<const TensorView> parts) {
  const bool as_stated = std::ranges::all_of(
      parts, [&](const TensorView& part) { return part.quantized || part.dtype == setup.weight_dtype(); });
  return as_stated ? setup.weight_dtype() : setup.pages.dtype;
}

}  // namespace

std::shared_ptr<const InputGroups> MatrixPacker::groups_of(const TensorView& part) {
  auto groups = std::make_shared<const InputGroups>(group_inputs(part));
  for (const auto& usual : usual_groups_) {
    if (usual->format == groups->format && usual->ends == groups->ends && usual->inputs == groups->inputs)
      return usual;
  }
  if (std::ranges::is_sorted(std::span(groups->inputs).first(part.cols))) usual_groups_.push_back(groups);
  return groups;
}

std::unique_ptr<CpuMatrix> MatrixPacker::allocate(std::span<const TensorView> parts, int modules,
                                                  model::Linear linear) {
  auto matrix = std::make_unique<CpuMatrix>();
  matrix->dtype = packed_dtype(setup_, parts);
  matrix->gated = traits_of(linear).gated && modules == 2;
  matrix->paired = paired_ && has_paired_products(traits_of(linear).product);
  matrix->in = static_cast<int>(parts.front().cols);
  std::vector<Panel>& panels = matrix->panels;
  for (size_t first = 0; first < parts.size(); first += modules) {
    const auto first_panel = std::ssize(panels);
    matrix->out = 0;
    for (int index = 0; index < modules; ++index) {
      const TensorView& part = parts[first + index];
      invariant(part.cols == matrix->in, "the parts of a matrix have the same inputs");
      const auto out = static_cast<int>(part.rows);
      const Coding coding = part.quantized ? part.quantized->format.coding : Coding::kFloat;
      const InputGroups* groups =
          part.quantized ? matrix->groups.emplace_back(groups_of(part)).get() : nullptr;
      for (int col = 0; col < out; col += kLineCols)
        panels.push_back({index, col, matrix->out + col, std::min(kLineCols, out - col), coding, groups});
      matrix->out += out;
    }
    if (matrix->gated)
      std::ranges::stable_sort(panels.begin() + first_panel, panels.end(), {}, &Panel::part_col);
    matrix->panels_per_copy = static_cast<int>(std::ssize(panels) - first_panel);
  }

  matrix->has_one_format = std::ranges::all_of(panels, [&](const Panel& panel) {
    return panel.coding == panels.front().coding && panel.groups == panels.front().groups;
  });
  size_t bytes = 0;
  for (const Panel& panel : panels) bytes += bytes_of(*matrix, panel);
  matrix->storage = storage_.lock();
  if (!matrix->storage || used_bytes_ + bytes > matrix->storage->size()) {
    storage_ = matrix->storage = std::make_shared<Mapping>(std::max(bytes, kStorageBytes), PageSize::kHuge);
    used_bytes_ = 0;
  }
  for (Panel& panel : panels) {
    panel.data = matrix->storage->data() + used_bytes_;
    used_bytes_ += bytes_of(*matrix, panel);
  }
  return matrix;
}

std::unique_ptr<CpuMatrix> MatrixPacker::pack_copies(std::span<const TensorView> parts, int modules,
                                                     model::Linear linear) {
  auto matrix = allocate(parts, modules, linear);
  threads_.run(static_cast<int>(matrix->panels.size()), [&](int index, int /*thread*/) {
    const Panel& panel = matrix->panels[index];
    const TensorView rows = parts[index / matrix->panels_per_copy * modules + panel.part].slice(
        {panel.part_col, panel.cols}, {0, matrix->in});
    if (rows.quantized) return pack_quantized(rows, panel);
    with_weight_type(matrix->dtype, [&]<class Element>(Element) {
      pack_panel(rows, *matrix, reinterpret_cast<Element*>(panel.data));
    });
  });
  return matrix;
}

std::unique_ptr<CpuKvUp> MatrixPacker::pack_kv_up(model::Linear linear, const TensorView& whole) {
  const HeadMatrices heads(setup_.spec, whole);
  auto matrix = std::make_unique<CpuKvUp>();
  matrix->keys = pack_copies(heads.keys, 1, linear);
  matrix->values = pack_copies(heads.values, 1, linear);
  return matrix;
}

std::unique_ptr<Matrix> MatrixPacker::pack(model::Linear linear, std::span<const TensorView> parts) {
  if (traits_of(linear).product == model::Product::kLatentAttention) return pack_kv_up(linear, parts.front());
  const int copies = copies_of(setup_.spec, modules_of(setup_.spec, linear).front());
  return pack_copies(parts, static_cast<int>(parts.size()) / copies, linear);
}

std::unique_ptr<Matrix> MatrixPacker::pack_random(model::Linear linear, float amplitude, uint64_t seed) {
  const auto draw = [&](uint64_t key, int col) { return amplitude * (2 * draw_uniform(key, col) - 1); };
  std::vector<TensorView> shapes;
  for (const auto [in, out] : rank_parts_of(setup_.spec, linear, setup_.tp_rank))
    shapes.push_back({.dtype = setup_.weight_dtype(), .rows = out, .cols = in});
  if (traits_of(linear).product == model::Product::kLatentAttention) {
    const TensorView& shape = shapes.front();
    std::vector<float> values(shape.rows * shape.cols);
    for (size_t i = 0; i < values.size(); ++i) values[i] = draw(draw_key(seed, 0, 0), static_cast<int>(i));
    return pack_kv_up(linear, {std::as_bytes(std::span(values)).data(), DType::kFloat32, shape.rows,
                               shape.cols, shape.cols});
  }
  auto matrix = allocate(shapes, static_cast<int>(modules_of(setup_.spec, linear).size()), linear);
  // The padding is random too, which is harmless: its outputs are never stored.
  threads_.run(static_cast<int>(matrix->panels.size()), [&](int panel, int /*thread*/) {
    std::array<float, kLineCols> line;
    for (int input = 0; input < matrix->in; ++input) {
      const uint64_t key = draw_key(seed, panel, input);
      for (int col = 0; col < kLineCols; ++col) line[col] = draw(key, col);
      std::byte* to = matrix->panels[panel].data + size_of(matrix->dtype) * kLineCols * input;
      convert(line.data(), DType::kFloat32, to, matrix->dtype, kLineCols);
    }
  });
  return matrix;
}

void unpack_row(const CpuMatrix& matrix, int row, float* to) {
  invariant(row >= 0 && row < matrix.out, "a token or a position lies within its table");
  if (const Panel& panel = matrix.panels[row / kLineCols]; panel.groups != nullptr)
    return unpack_quantized_output(panel, row % kLineCols, to);
  with_weight_type(matrix.dtype, [&]<class Element>(Element) {
    const auto* lines = reinterpret_cast<const Element*>(matrix.panels[row / kLineCols].data);
    for (int input = 0; input < matrix.in; ++input)
      to[input] = widen(lines[place_in_lines<Element>(matrix.paired, input, row % kLineCols)]);
  });
}

}  // namespace lorafleet::kernels::cpu
