// A delta net against its definition in float64, however its positions are cut into steps.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "kernels/random.h"
#include "tests/kernels/rig.h"

namespace lorafleet::kernels {
namespace {

constexpr model::DeltaNet kDelta = {
    .key_heads = 2, .value_heads = 6, .key_dim = 48, .value_dim = 40, .taps = 4};
constexpr int kDeltaKeys = kDelta.key_heads * kDelta.key_dim;
constexpr int kDeltaValues = kDelta.value_heads * kDelta.value_dim;
// A row is queries, keys, values, write rates and decays.
constexpr int kFirstRate = 2 * kDeltaKeys + kDeltaValues;
constexpr int kDeltaCols = kFirstRate + 2 * kDelta.value_heads;
constexpr int kDeltaPositions = 77;

// Eighths, which every number type holds exactly.
std::vector<float> random_eighths(int count, uint64_t seed, float least) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = least + std::floor(16 * draw_uniform(draw_key(seed, 0, 0), i)) / 8;
  return values;
}

struct DeltaCase {
  std::vector<float> rows = random_eighths(kDeltaPositions * kDeltaCols, 1, -1);
  std::vector<float> convolution = random_eighths(kDelta.key_heads * kDelta.taps * kDelta.channels(), 2, -1);
  std::vector<float> rates = random_eighths(kDelta.value_heads, 3, 0);
  std::vector<float> decay_bias = random_eighths(kDelta.value_heads, 4, -4);

  std::vector<double> convolved(int position, int key_head, int first_channel, int first_col,
                                int size) const {
    std::vector<double> values(size);
    for (int i = 0; i < size; ++i) {
      for (int tap = std::max(0, kDelta.taps - 1 - position); tap < kDelta.taps; ++tap) {
        values[i] += convolution[(key_head * kDelta.taps + tap) * kDelta.channels() + first_channel + i] *
                     rows[(position - (kDelta.taps - 1) + tap) * kDeltaCols + first_col + i];
      }
      values[i] /= 1 + std::exp(-values[i]);
    }
    return values;
  }

  std::vector<double> unit(int position, int key_head, int part) const {
    const int size = kDelta.key_dim;
    std::vector<double> values =
        convolved(position, key_head, part * size, part * kDeltaKeys + key_head * size, size);
    const double length = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 1e-6));
    for (double& value : values) value /= length;
    return values;
  }

  // One column of the output, position by position.
  std::vector<double> expected(int col) const {
    const int head = col / kDelta.value_dim;
    const int key_head = head / kDelta.group();
    const int channel = 2 * kDelta.key_dim + col % (kDelta.group() * kDelta.value_dim);
    std::vector<double> state(kDelta.key_dim);
    std::vector<double> out;
    for (int position = 0; position < kDeltaPositions; ++position) {
      const float* own = &rows[position * kDeltaCols + kFirstRate + head];
      const std::vector<double> key = unit(position, key_head, 1);
      for (double& value : state)
        value *= std::exp(-rates[head] * std::log1p(std::exp(own[kDelta.value_heads] + decay_bias[head])));
      const double error = convolved(position, key_head, channel, 2 * kDeltaKeys + col, 1)[0] -
                           std::inner_product(key.begin(), key.end(), state.begin(), 0.0);
      for (int i = 0; i < kDelta.key_dim; ++i) state[i] += key[i] * error / (1 + std::exp(-own[0]));
      out.push_back(std::inner_product(state.begin(), state.end(), unit(position, key_head, 0).begin(), 0.0) /
                    std::sqrt(kDelta.key_dim));
    }
    return out;
  }
};

class DeltaNetTest : public DeviceTest {
 protected:
  static std::vector<float> run_in_steps(const DeltaCase& inputs, const std::vector<int>& steps) {
    model::ModelSpec spec = spec_of();
    spec.delta = kDelta;
    spec.layers = {{}, {.mixer = model::Mixer::kDeltaNet}, {.mixer = model::Mixer::kDeltaNet}};
    Rig rig(GetParam(), spec, {.page_tokens = 256});
    Backend& backend = rig.backend();
    const auto in = backend.make_rows(RowsKind::kHidden, kDeltaCols);
    const auto out = backend.make_rows(RowsKind::kHidden, kDeltaValues);
    const auto convolution = backend.make_vector(inputs.convolution);
    const auto rates = backend.make_vector(inputs.rates);
    const auto decay_bias = backend.make_vector(inputs.decay_bias);
    const model::CachePlace cache = cache_layout(spec).places.back();

    Batch batch{.openings = {{.slot = 1}}};
    for (int index = 0; index < page_layout(spec, GetParam().dtype, 1, 256).state_pages; ++index)
      batch.page_changes.push_back({1, index, 40 - 3 * index, cache.group});
    std::vector<float> all;
    for (int position = 0; const int rows : steps) {
      batch.rows = rows;
      batch.runs = {{1, position, rows}};
      batch.segments = {{0, rows}};
      backend.write_rows(*in, std::span(inputs.rows)
                                  .subspan(static_cast<size_t>(position) * kDeltaCols,
                                           static_cast<size_t>(rows) * kDeltaCols));
      backend.begin_step(batch);
      backend.delta_net({cache,
                         {in.get()},
                         {in.get(), {kDeltaKeys}},
                         {in.get(), {2 * kDeltaKeys}},
                         {in.get(), {kFirstRate}},
                         {in.get(), {kFirstRate + kDelta.value_heads}},
                         convolution.get(),
                         rates.get(),
                         decay_bias.get(),
                         out.get()});
      backend.end_step()->wait();
      std::ranges::copy(backend.read_rows(*out, rows), std::back_inserter(all));
      position += rows;
    }
    return all;
  }
};

TEST_P(DeltaNetTest, ItMatchesItsDefinitionWithTheSameBitsInAnySteps) {
  const DeltaCase inputs;
  const std::vector<float> whole = run_in_steps(inputs, {kDeltaPositions});
  EXPECT_EQ(run_in_steps(inputs, {1, 1, 2, 1, 33, 1, 38}), whole);
  for (int col = 0; col < kDeltaValues; col += 7) {
    const std::vector<double> expected = inputs.expected(col);
    // A GPU rounds the output to 16 bits, and that is all.
    const double share = GetParam().processor == Processor::kCuda ? 0x1p-8 : 0;
    for (int position = 0; position < kDeltaPositions; ++position)
      ASSERT_NEAR(whole[position * kDeltaValues + col], expected[position],
                  1e-6 + share * std::abs(expected[position]));
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, DeltaNetTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
