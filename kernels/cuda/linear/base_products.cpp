// Few rows go through the packed codes. Many go through cuBLASLt, a stretch of dequantized outputs at a time.
#include "kernels/cuda/linear/base_products.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "kernels/cuda/linear/rounded_rows.h"

namespace lorafleet::kernels::cuda {
namespace {

// cuBLASLt takes every matrix to start at a multiple of 256 bytes.
constexpr int kStretchUnit = 128;
constexpr int kMostStretchOuts = 1 << 16;

int widest_input(const model::ModelSpec& spec) {
  int widest = 0;
  for (const model::Linear linear : linears_of(spec))
    widest = std::max(widest, shape_of(spec, modules_of(spec, linear).front()).in);
  return widest;
}

// 64 MiB at 8,192 rows, or else 1,024 rows of the matrix with the most inputs.
size_t scratch_elements_of(const BackendSetup& setup) {
  return std::max(size_t{4096} * std::min(setup.limits.max_rows, 8192),
                  size_t{1024} * (widest_input(setup.spec) + kPackedCols));
}

size_t rounded_elements_of(const BackendSetup& setup) {
  const model::Experts& experts = setup.spec.experts;
  const size_t per_row = std::max(padded(widest_input(setup.spec)), experts.active * experts.intermediate);
  return setup.quantize_activations || setup.spec.quantization.changes_inputs
             ? per_row * setup.limits.max_rows
             : 0;
}

}  // namespace

BaseProducts::BaseProducts(const BackendSetup& setup, const DeviceInfo& device)
    : tuning_(setup.tuning),
      processors_(device.processors),
      multiplies_fp8_(device.overlaps_launches),  // Both come with Hopper.
      gemm_(setup.pages.dtype),
      scratch_elements_(scratch_elements_of(setup)),
      rounded_(rounded_elements_of(setup)),
      row_scales_(tuning_.packed_rows) {}

const uint16_t* BaseProducts::input_for(const Queue& queue, const Matrix& weight, const uint16_t* in,
                                        int rows, int cols, float* scales) const {
  if (!weight.changes_input()) return in;
  round_rows(queue, rows,
             {weight.input_coding, weight.input_scale, values_of(weight.input_change.get()),
              weight.input_rotation, in, cols, rounded_.data(), scales});
  return rounded_.data();
}

void BaseProducts::admit(const PackedMatrix& matrix, int parts_per_row) {
  if (static_cast<size_t>(UnitRows::kMany) * parts_per_row * matrix.ordered_cols > scratch_elements_) {
    throw InputError(
        fmt::format("the CUDA back end pads each quantization group to {} inputs, and has no room for the {} "
                    "that {} become",
                    kStepCols, matrix.ordered_cols, matrix.in_cols));
  }
  if (scratch_.size() == 0) scratch_ = DeviceArray<uint16_t>(scratch_elements_);
}

void BaseProducts::run(const Queue& queue, const GemmShape& shape, const uint16_t* in, const Matrix& weight,
                       void* out) {
  if (const auto* plain = dynamic_cast<const CudaMatrix*>(&weight)) {
    invariant(plain->rows == shape.out_cols && plain->cols == shape.in_cols,
              "a matrix has its linear layer's shape");
    return gemm_.run(queue.stream, shape, in, plain->values(), out);
  }
  const auto& packed = dynamic_cast<const PackedMatrix&>(weight);
  invariant(packed.parts.back().first_out + packed.parts.back().rows == shape.out_cols &&
                packed.in_cols == shape.in_cols,
            "a matrix has its linear layer's shape");
  const auto has_inputs_coding = [&](const PackedPart& part) {
    return part.coding == weight.input_coding && part.order == nullptr;
  };
  const bool in_bytes =
      shape.rows <= tuning_.packed_rows && std::ranges::all_of(packed.parts, has_inputs_coding) &&
      (weight.input_coding == Coding::kInt8 || (weight.input_coding == Coding::kFp8 && multiplies_fp8_));
  float* scales = in_bytes ? row_scales_.data() : nullptr;
  in = input_for(queue, weight, in, shape.rows, shape.in_cols, scales);
  if (shape.rows <= tuning_.packed_rows) {
    using enum UnitRows;
    const int large_blocks =
        divide_up(shape.rows, static_cast<int>(kMany)) * divide_up(shape.out_cols, kManyRowsOuts);
    return run(queue, packed,
               {.unit_rows = shape.rows <= static_cast<int>(kFew)   ? kFew
                             : shape.rows < tuning_.large_unit_rows ? kSome
                                                                    : kMany,
                .rows = shape.rows,
                .splits_inputs = large_blocks < 2 * processors_,
                .parts = static_cast<int>(packed.parts.size()),
                .in = in,
                .in_stride = shape.in_cols,
                .out = out,
                .out_stride = shape.out_stride,
                .out_in_float32 = shape.out_type == DType::kFloat32,
                .in_scales = scales});
  }
  const int at_once = std::min(
      kMostStretchOuts, static_cast<int>(scratch_.size() / shape.in_cols) / kStretchUnit * kStretchUnit);
  for (int first = 0; first < shape.out_cols; first += at_once) {
    GemmShape stretch = shape;
    stretch.out_cols = std::min(at_once, shape.out_cols - first);
    dequantize(queue, packed, first, stretch.out_cols, scratch_.data());
    gemm_.run(queue.stream, stretch, in, scratch_.data(),
              static_cast<std::byte*>(out) + first * size_of(shape.out_type));
  }
}

void BaseProducts::run(const Queue& queue, const PackedMatrix& matrix, const ProductArgs& args) const {
  multiply_packed(queue, matrix, args, {scratch_.data(), scratch_.size()});
}

void BaseProducts::poison(cudaStream_t stream) const {
  if (scratch_.size() > 0) scratch_.poison(stream);
}

}  // namespace lorafleet::kernels::cuda
