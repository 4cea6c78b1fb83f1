// Shows each expert's part of the two tensors, in place.
#include "model/layouts/fused_experts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/json.h"
#include "model/family.h"
#include "model/quantization/claim.h"
#include "model/quantization/scheme.h"
#include "model/quantization/stored_matrix.h"

namespace lorafleet::model {
namespace {

// One of the two tensors.
struct FusedTensor {
  std::span<const Module> modules;
  int64_t experts = 0;
  int64_t in = 0;
  int64_t out = 0;  // Of one module.
  bool interleaved = false;

  FusedTensor(const ModelSpec& spec, Linear linear)
      : modules(modules_of(spec, linear)),
        experts(spec.experts.count),
        in(shape_of(spec, modules.front()).in),
        out(shape_of(spec, modules.front()).out),
        interleaved(family_named(spec.family).names.expert_storage == ExpertStorage::kInterleaved) {}

  int64_t all_out() const { return out * std::ssize(modules); }
  // Among an expert's outputs.
  int64_t first_output(int part) const { return interleaved ? part : part * out; }
  int output_step() const { return interleaved ? static_cast<int>(modules.size()) : 1; }
};

void show_floats(const FusedTensor& fused, const StoredTensor& tensor, bool transposed,
                 std::vector<ExpertWeight>& weights) {
  const int64_t rows = transposed ? fused.in : fused.all_out();
  const int64_t cols = transposed ? fused.all_out() : fused.in;
  const TensorView all = tensor.view({fused.experts, rows, cols});
  for (int expert = 0; expert < fused.experts; ++expert) {
    const TensorView stored = all.slice({expert * rows, rows}, {0, cols});
    for (int part = 0; part < std::ssize(fused.modules); ++part) {
      TensorView own = (transposed ? stored.transposed() : stored)
                           .slice({fused.first_output(part), fused.out}, {0, fused.in});
      own.row_stride *= fused.output_step();
      weights.push_back({fused.modules[part], expert, own});
    }
  }
}

const std::byte* bytes_of_shape(const StoredTensor& tensor, const Shape& shape) {
  int64_t size = 1;
  for (const int64_t dimension : shape) size *= dimension;
  if (tensor.dtype != "U8" || tensor.shape != shape || size != std::ssize(tensor.bytes)) {
    throw InputError(fmt::format("tensor {} is {} of {}, where MXFP4 needs {} of \"U8\"",
                                 in_quotes(tensor.name), tensor.shape, in_quotes(tensor.dtype), shape));
  }
  return tensor.bytes.data();
}

void show_blocks(const FusedTensor& fused, Unclaimed& tensors, const std::string& name,
                 std::vector<ExpertWeight>& weights) {
  constexpr int64_t kBlockBytes = kMxBlockInputs / 2;
  const int64_t blocks = (fused.in + kMxBlockInputs - 1) / kMxBlockInputs;
  const StoredTensor& codes = tensors.take(name + "_blocks");
  const StoredTensor& scales = tensors.take(name + "_scales");
  const std::byte* all_codes = bytes_of_shape(codes, {fused.experts, fused.all_out(), blocks, kBlockBytes});
  const std::byte* all_scales = bytes_of_shape(scales, {fused.experts, fused.all_out(), blocks});
  for (int expert = 0; expert < fused.experts; ++expert) {
    for (int part = 0; part < std::ssize(fused.modules); ++part) {
      const int64_t first_block = (expert * fused.all_out() + fused.first_output(part)) * blocks;
      const CodeGrid grid = {all_codes + first_block * kBlockBytes, CodeGrid::Unit::kWordOfColumns, 4,
                             fused.output_step() * blocks * kBlockBytes, sizeof(uint32_t)};
      const auto matrix =
          std::make_shared<StoredMatrix>(WeightFormat{Coding::kFp4, kMxBlockInputs}, fused.out, fused.in,
                                         StoredMatrix::Tensors{.codes_name = codes.name,
                                                               .scales_name = scales.name,
                                                               .codes = grid,
                                                               .exponents = all_scales + first_block,
                                                               .exponent_step = fused.output_step()});
      weights.push_back({fused.modules[part], expert, view_of(*matrix), matrix});
    }
  }
}

// One expert's scales, as [blocks of rows, groups].
TensorView expert_scales(const FusedTensor& fused, const StoredTensor& scales, const Storage& storage,
                         bool transposed, int expert) {
  const int group = storage.format.group;
  const TensorView all = scales.view(scales.shape);
  if (group == 0 && all.rows * all.cols == 1) return all;
  const bool by_expert = group == 0 && all.rows * all.cols == fused.experts;
  const int64_t blocks = by_expert ? 1 : (fused.all_out() + storage.block_rows - 1) / storage.block_rows;
  const int64_t groups = group == 0 ? 1 : (fused.in + group - 1) / group;
  StoredTensor grid = scales;
  const Shape shape =
      transposed ? Shape{fused.experts, groups, blocks} : Shape{fused.experts, blocks, groups};
  if (by_expert || (group == 0 && scales.shape == Shape{fused.experts, blocks})) grid.shape = shape;
  const TensorView own = grid.view(shape).slice({expert * shape[1], shape[1]}, {0, shape[2]});
  return transposed ? own.transposed() : own;
}

void show_fp8(const FusedTensor& fused, const StoredTensor& codes, bool transposed, const Storage& storage,
              Unclaimed& tensors, const std::string& name, std::vector<ExpertWeight>& weights) {
  const Shape shape = transposed ? Shape{fused.experts, fused.in, fused.all_out()}
                                 : Shape{fused.experts, fused.all_out(), fused.in};
  const int64_t expert_bytes = fused.in * fused.all_out();
  if (storage.format.coding != Coding::kFp8 || fused.interleaved || codes.shape != shape ||
      std::ssize(codes.bytes) != fused.experts * expert_bytes)
    throw InputError(fmt::format("tensor {} is {} of FP8, which does not fit config.json",
                                 in_quotes(codes.name), codes.shape));
  constexpr std::array kEndings = {"_weight_scale", "_scale", "_scale_inv"};
  const StoredTensor& scales =
      tensors.take(name + *std::find_if(kEndings.begin(), kEndings.end() - 1,
                                        [&](const char* ending) { return tensors.has(name + ending); }));
  const float input_scale = std::max(take_input_scale(tensors, name + "_input_scale"),
                                     take_input_scale(tensors, name + "_activation_scale"));
  for (int expert = 0; expert < fused.experts; ++expert) {
    const TensorView own = expert_scales(fused, scales, storage, transposed, expert);
    const CodeGrid grid = {&codes.bytes[expert * expert_bytes], CodeGrid::Unit::kByte, 8,
                           transposed ? 1 : fused.in, transposed ? fused.all_out() : 1};
    const auto matrix = std::make_shared<StoredMatrix>(
        storage.format, fused.all_out(), fused.in,
        StoredMatrix::Tensors{.codes_name = codes.name,
                              .scales_name = scales.name,
                              .codes = grid,
                              .scales = own,
                              .block_rows = own.rows == 1 ? fused.all_out() : storage.block_rows});
    matrix->input.scale = input_scale;
    for (int part = 0; part < std::ssize(fused.modules); ++part)
      weights.push_back({fused.modules[part], expert,
                         view_of(*matrix).slice({fused.first_output(part), fused.out}, {0, fused.in}),
                         matrix});
  }
}

}  // namespace

std::vector<ExpertWeight> take_fused_experts(Unclaimed& tensors, const ModelSpec& spec, int layer) {
  const WeightNames& names = family_named(spec.family).names;
  const auto name_of = [&](std::string_view end) {
    return fmt::format("{}.{}", layer_path(names, layer, names.experts), end);
  };
  const FusedTensor gate_up(spec, Linear::kExpertGateUp);
  const FusedTensor down(spec, Linear::kExpertDown);
  std::vector<ExpertWeight> weights;
  if (spec.quantization.format_of(layer, Module::kExpertGate).coding == Coding::kFp4) {
    show_blocks(gate_up, tensors, name_of(kFusedGateUpName), weights);
    show_blocks(down, tensors, name_of(kFusedDownName), weights);
  } else if (tensors.has(name_of(kFusedGateUpName))) {
    const StoredTensor& first = tensors.take(name_of(kFusedGateUpName));
    const StoredTensor& second = tensors.take(name_of(kFusedDownName));
    // One of the two is not square.
    const bool transposed =
        gate_up.interleaved || (first.shape == Shape{gate_up.experts, gate_up.in, gate_up.all_out()} &&
                                second.shape == Shape{down.experts, down.in, down.out});
    const auto show = [&](const FusedTensor& fused, const StoredTensor& tensor, const std::string& name) {
      if (tensor.dtype != "F8_E4M3" || !spec.quantization.scheme)
        return show_floats(fused, tensor, transposed, weights);
      show_fp8(fused, tensor, transposed, spec.quantization.scheme->stored(name), tensors, name, weights);
    };
    show(gate_up, first, name_of(kFusedGateUpName));
    show(down, second, name_of(kFusedDownName));
  }
  return weights;
}

}  // namespace lorafleet::model
