// Lays a matrix's parts out, and packs them a tile of rows at a time.
#include "kernels/cuda/linear/matrix_pack.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "kernels/blocks.h"
#include "kernels/cuda/device/fill.h"
#include "kernels/cuda/linear/block_terms.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kLanes = 32;
constexpr int kWholeRowShift = 30;

struct PartPlan {
  PackedPart part;
  std::vector<int> order;        // Empty if the inputs keep their places.
  std::vector<int> span_groups;  // The quantization group of each span.
  std::optional<BlockLayout> blocks;

  int tiles() const { return divide_up(part.rows, kPackedRows); }
  size_t tile_words() const { return size_t{4} * kLanes * part.chunks * words_per_eight(part.coding); }
  size_t scale_words() const {
    return blocks ? blocks->bytes / sizeof(uint32_t) : size_t{kPackedRows} * tiles() * part.spans;
  }
  size_t words() const { return tile_words() * tiles() + scale_words() + order.size(); }
};

PartPlan plan_floats(int64_t rows, int64_t cols) {
  return {{.rows = padded(static_cast<int>(rows)), .chunks = divide_up(static_cast<int>(cols), kPackedCols)}};
}

PartPlan plan_part(const TensorView& view) {
  PartPlan plan = plan_floats(view.rows, view.cols);
  if (view.quantized == nullptr) return plan;
  if (view.quantized->format.in_blocks()) {
    plan.part.coding = kAnyBlocks;
    plan.blocks = block_layout(block_format_of(view), plan.tiles(), plan.part.chunks);
    return plan;
  }
  std::vector<std::vector<int>> members(view.quantized->groups());
  for (int col = 0; col < view.cols; ++col)
    members[view.quantized->group_of(view.first_col + col)].push_back(col);

  std::vector<int> step_groups;
  unsigned starts = 1U << kWholeRowShift;
  bool in_place = true;
  for (int group = 0; group < std::ssize(members); ++group) {
    if (members[group].empty()) continue;
    starts |= step_groups.size();
    for (const int col : members[group]) {
      in_place &= col == std::ssize(plan.order);
      plan.order.push_back(col);
    }
    step_groups.resize(divide_up(static_cast<int>(plan.order.size()), kStepCols), group);
    plan.order.resize(step_groups.size() * kStepCols, -1);
  }

  PackedPart& part = plan.part;
  part.coding = view.quantized->format.coding;
  part.chunks = divide_up(static_cast<int>(step_groups.size()), kChunkSteps);
  part.span_shift = std::countr_zero(starts);
  step_groups.resize(static_cast<size_t>(part.chunks) * kChunkSteps, step_groups.back());
  for (size_t step = 0; step < step_groups.size(); step += size_t{1} << part.span_shift)
    plan.span_groups.push_back(step_groups[step]);
  part.spans = static_cast<int>(plan.span_groups.size());
  plan.order.resize(in_place ? 0 : step_groups.size() * kStepCols, -1);
  return plan;
}

// The kernel takes the low bits of a word's two halves as a pair of neighbours, and then shifts it.
uint32_t interleave(const uint8_t* codes, int bits) {
  const uint32_t mask = (1U << bits) - 1;
  uint32_t word = 0;
  for (int pair = 0; pair < 16 / bits; ++pair)
    word |= ((codes[2 * pair] & mask) | (codes[2 * pair + 1] & mask) << 16) << bits * pair;
  return word;
}

// Reads a part's rows as words, eight columns after eight, and a scale a span.
class RowCoder {
 public:
  RowCoder(const TensorView& view, const PartPlan& plan, DType dtype)
      : view_(view), plan_(plan), dtype_(dtype), words_(plan.tile_words() / kPackedRows) {
    if (view.quantized == nullptr) return;
    row_.emplace(*view.quantized);
    placed_.resize(static_cast<size_t>(plan.part.chunks) * kPackedCols);
  }

  const std::vector<uint32_t>& read(int row) {
    if (view_.quantized == nullptr) {
      view_.read_row(row, words_.data(), dtype_);
      return words_;
    }
    QuantizedRow& whole = row_.value();
    whole.read(view_.first_row + row);
    const uint8_t* own = &whole.codes[view_.first_col];
    if (plan_.order.empty()) std::copy_n(own, view_.cols, placed_.begin());
    for (size_t col = 0; col < plan_.order.size(); ++col)
      placed_[col] = plan_.order[col] < 0 ? 0 : own[plan_.order[col]];
    const bool nibbles = words_per_eight(plan_.part.coding) == 1;
    for (size_t i = 0; i < words_.size(); ++i)
      words_[i] = nibbles ? interleave(&placed_[8 * i], 4) : interleave(&placed_[4 * i], 8);
    return words_;
  }

  // These two are of the row last read.
  const QuantizedRow& whole() const { return row_.value(); }
  uint32_t scale_of(int span) const {
    const int group = plan_.span_groups[span];
    const auto bits = std::bit_cast<uint32_t>(whole().scales[group]);
    if (plan_.part.coding == Coding::kFp8) return bits;
    return ((bits + kZeroBits / 2) & ~kZeroBits) | whole().zeros[group];
  }

 private:
  const TensorView& view_;
  const PartPlan& plan_;
  DType dtype_;
  std::vector<uint32_t> words_;
  std::optional<QuantizedRow> row_;
  std::vector<uint8_t> placed_;
};

template <int Words>
void place_row(const std::vector<uint32_t>& words, int row, uint32_t* tile) {
  for (size_t eight = 0; eight < words.size() / Words; ++eight) {
    const size_t lane = row % 8 * 4 + eight % 4;
    const size_t word = (eight / 4 * 2 + row / 8) * Words;  // Among the lane's.
    std::memcpy(tile + (word / 4 * kLanes + lane) * 4 + word % 4, &words[eight * Words],
                Words * sizeof(uint32_t));
  }
}

// Packs the rows from `first` on into one tile, and puts their scales among the part's.
void pack_tile(const TensorView& view, const PartPlan& plan, DType dtype, int first, uint32_t* tile,
               uint32_t* scales) {
  const int words = words_per_eight(plan.part.coding);
  const auto place = words == 1 ? place_row<1> : words == 2 ? place_row<2> : place_row<4>;
  RowCoder coder(view, plan, dtype);
  std::fill_n(tile, plan.tile_words(), 0);
  for (int row = 0; row < kPackedRows && first + row < view.rows; ++row) {
    place(coder.read(first + row), row, tile);
    if (plan.blocks)
      write_block_terms(*plan.blocks, coder.whole(), first + row, view.first_col, view.cols,
                        reinterpret_cast<std::byte*>(scales));
    for (int span = 0; span < plan.part.spans; ++span)
      scales[first * plan.part.spans + span * kPackedRows + row % 8 * 2 + row / 8] = coder.scale_of(span);
  }
}

// The parts lie end to end in `words`: each one's codes, scales and order.
std::unique_ptr<PackedMatrix> allocate(std::span<const PartPlan> plans, int in_cols, OutputPlaces places,
                                       Copier& copier) {
  auto matrix = std::make_unique<PackedMatrix>();
  matrix->in_cols = in_cols;
  size_t words = 0;
  for (const PartPlan& plan : plans) words += plan.words();
  matrix->allocate(words * sizeof(uint32_t));
  const uint32_t* next = matrix->words();
  for (const PartPlan& plan : plans) {
    PackedPart part = plan.part;
    if (matrix->parts.size() % places.parts != 0) {
      const PackedPart& before = matrix->parts.back();
      part.first_out = before.first_out + (places.stride > 0 ? places.stride : before.rows);
    }
    part.codes = next;
    next += plan.words();
    matrix->codings.insert(part.coding);
    if (plan.scale_words() > 0) part.scales = next - plan.order.size() - plan.scale_words();
    if (!plan.order.empty()) part.order = reinterpret_cast<const int*>(next - plan.order.size());
    matrix->most_rows = std::max(matrix->most_rows, part.rows);
    matrix->ordered_cols = std::max(matrix->ordered_cols, static_cast<int>(plan.order.size()));
    matrix->parts.push_back(part);
  }
  matrix->device_parts = DeviceArray<PackedPart>(plans.size());
  copier.copy(matrix->device_parts.data(), matrix->parts.data(), plans.size() * sizeof(PackedPart));
  copier.finish();
  return matrix;
}

}  // namespace

void PackedMatrix::move_to(std::byte* place, Copier& copier) {
  const auto move = [&]<class Item>(const Item*& items) {
    if (items != nullptr)
      items = reinterpret_cast<const Item*>(place + (reinterpret_cast<const std::byte*>(items) - data));
  };
  for (PackedPart& part : parts) {
    move(part.codes);
    move(part.scales);
    move(part.order);
  }
  data = place;
  copier.copy(device_parts.data(), parts.data(), parts.size() * sizeof(PackedPart));
}

std::unique_ptr<PackedMatrix> pack_matrix(std::span<const TensorView> parts, OutputPlaces places, DType dtype,
                                          WeightSender& sender) {
  std::vector<PartPlan> plans(parts.size());
  std::ranges::transform(parts, plans.begin(), plan_part);
  auto matrix = allocate(plans, static_cast<int>(parts.front().cols), places, sender.copier());
  std::vector<std::vector<uint32_t>> scales(parts.size());
  uint32_t* to = matrix->words();
  for (size_t i = 0; i < parts.size(); to += plans[i++].words()) {
    invariant(parts[i].cols == matrix->in_cols, "a linear layer's modules read the same input");
    scales[i].resize(plans[i].scale_words());
    if (const std::optional<BlockLayout>& blocks = plans[i].blocks)
      std::memcpy(scales[i].data(), &*blocks, sizeof(BlockLayout));
    const size_t tile_words = plans[i].tile_words();
    for (int tile = 0; tile < plans[i].tiles(); ++tile) {
      sender.add(to + tile * tile_words, tile_words * sizeof(uint32_t), [&, i, tile](std::byte* piece) {
        pack_tile(parts[i], plans[i], dtype, tile * kPackedRows, reinterpret_cast<uint32_t*>(piece),
                  scales[i].data());
      });
    }
  }
  sender.finish();

  to = matrix->words();
  for (size_t i = 0; i < parts.size(); to += plans[i++].words()) {
    uint32_t* after_codes = to + plans[i].tiles() * plans[i].tile_words();
    sender.copier().copy(after_codes, scales[i].data(), scales[i].size() * sizeof(uint32_t));
    sender.copier().copy(after_codes + scales[i].size(), plans[i].order.data(),
                         plans[i].order.size() * sizeof(int));
  }
  sender.finish();
  return matrix;
}

std::unique_ptr<PackedMatrix> pack_random(std::span<const model::ModuleShape> parts, OutputPlaces places,
                                          float amplitude, uint64_t seed, const Queue& queue,
                                          Copier& copier) {
  std::vector<PartPlan> plans;
  plans.reserve(parts.size());
  for (const auto [in, out] : parts) plans.push_back(plan_floats(out, in));
  auto matrix = allocate(plans, parts.front().in, places, copier);
  fill_random(queue, reinterpret_cast<uint16_t*>(matrix->data),
              static_cast<int64_t>(matrix->storage.size() / sizeof(uint16_t)), amplitude, seed);
  return matrix;
}

}  // namespace lorafleet::kernels::cuda
