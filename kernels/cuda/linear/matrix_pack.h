// Matrices for this back end's own product: quantized ones, experts', and the heads' shares of kv_up.
//
// A part's codes are [tile of 16 rows][chunk of 64 columns][vector][lane]. Lane 4g + t holds, for each step
// of 32 columns, columns [8t, 8t + 8) of row g and then of row g + 8. Eight codes take 1, 2 or 4 words.
//
// The inputs of a quantization group are neighbours, and fill whole steps. If they are not so in the
// checkpoint, the part has an order: the input that each column multiplies, or -1 for none.
#pragma once

#include <memory>
#include <set>
#include <span>

#include "kernels/cuda/tensors.h"

namespace lorafleet::kernels::cuda {

inline constexpr int kPackedRows = 16;
inline constexpr int kStepCols = 32;
inline constexpr int kChunkSteps = 2;
inline constexpr int kPackedCols = kChunkSteps * kStepCols;

// PackedPart::coding for every block format. Its codes are the low four bits, and block_terms.h has the rest.
inline constexpr Coding kAnyBlocks = Coding::kInt6;

constexpr int words_per_eight(Coding coding) { return coding == Coding::kFloat ? 4 : bits_of(coding) / 4; }

// An integer's zero point takes these bits of its float32 scale, which leaves a 16-bit scale exact.
inline constexpr uint32_t kZeroBits = 0xff;

struct PackedPart {
  const uint32_t* codes = nullptr;
  const uint32_t* scales = nullptr;  // [tile][span][g][row g, row g + 8]; null for floats.
  const int* order = nullptr;        // [chunks × 64], or null.
  Coding coding = Coding::kFloat;
  int rows = 0;  // Padded to a multiple of 8, with zeros.
  int first_out = 0;
  int chunks = 0;
  int spans = 0;
  int span_shift = 0;  // 2^span_shift steps share a scale.
};

struct PackedMatrix final : DeviceMatrix {
  void move_to(std::byte* place, Copier& copier) override;
  uint32_t* words() const { return reinterpret_cast<uint32_t*>(data); }

  int in_cols = 0;
  int most_rows = 0;     // Of any part.
  int ordered_cols = 0;  // The most of any part with an order.
  std::vector<PackedPart> parts;
  DeviceArray<PackedPart> device_parts;
  std::set<Coding> codings;  // Of its parts.
};

// Where the parts' outputs go: side by side, `parts` at a time, each `stride` columns after the one before
// or, if that is 0, where it ends.
struct OutputPlaces {
  int parts = 1;
  int stride = 0;
};

std::unique_ptr<PackedMatrix> pack_matrix(std::span<const TensorView> parts, OutputPlaces places, DType dtype,
                                          WeightSender& sender);

// Of floats that are uniform in ±amplitude.
std::unique_ptr<PackedMatrix> pack_random(std::span<const model::ModuleShape> parts, OutputPlaces places,
                                          float amplitude, uint64_t seed, const Queue& queue, Copier& copier);

}  // namespace lorafleet::kernels::cuda
