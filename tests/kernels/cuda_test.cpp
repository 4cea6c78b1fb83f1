// What only the CUDA back end has: its refusals, the wide kernels of long steps, and work beside a running
// step.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <condition_variable>
#include <set>
#include <thread>

#include "base/error.h"
#include "kernels/work_list.h"
#include "tests/kernels/rig.h"
#include "tests/kernels/variant_maker.h"

namespace lorafleet::kernels {
namespace {

using model::Linear;
using model::Module;

std::vector<Device> cuda_devices() {
  std::vector<Device> devices = all_devices();
  std::erase_if(devices, [](const Device& device) { return device.processor != Processor::kCuda; });
  return devices;
}

class CudaTest : public DeviceTest {
 protected:
  static void check_attention(Rig& rig, const Batch& batch) {
    for (int layer = 0; layer < rig.spec().layer_count(); ++layer) {
      SCOPED_TRACE(fmt::format("{} rows, layer {}", batch.rows, layer));
      rig.write(Buffer::kHidden, rig.random(Buffer::kHidden, batch.rows));
      rig.attend(batch, layer);
      EXPECT_TRUE(rig.matches(Buffer::kQueries, GetParam().tolerance()));
      EXPECT_TRUE(rig.matches(Buffer::kAttended, GetParam().stored_tolerance()));
    }
  }

  static void check_linears(Rig& rig, const std::vector<Sequence>& sequences) {
    const Batch batch = rig.batch(sequences);
    check_attention(rig, batch);
    for (const Linear linear : {Linear::kOutput, Linear::kGateUp, Linear::kDown}) {
      SCOPED_TRACE(fmt::format("{} rows, linear {}", batch.rows, static_cast<int>(linear)));
      rig.write(input_of(linear), rig.random(input_of(linear), batch.rows));
      rig.write(Buffer::kResidual, rig.random(Buffer::kResidual, batch.rows));
      rig.linear(batch, 1, linear);
      EXPECT_TRUE(rig.matches(output_of(linear), GetParam().tolerance()));
      EXPECT_TRUE(rig.matches(Buffer::kResidual, GetParam().tolerance()));
    }
  }

  static WeightedAdapter first_layer_adapter(Rig& rig) {
    std::vector<LoraWeights> weights;
    for (const Module module : {Module::kQuery, Module::kGate, Module::kDown}) {
      const auto [in, out] = model::shape_of(rig.spec(), module);
      weights.push_back({{0, module, 8, 1},
                         random_table(8, in, 0, 1 / std::sqrt(in), GetParam().dtype, 1),
                         random_table(out, 8, 0, 0.2, GetParam().dtype, 2)});
    }
    return rig.adapter(weights);
  }
};

void expect_refusal(const model::ModelSpec& spec, const std::string& words, DType dtype = DType::kBfloat16) {
  const BackendSetup setup = {spec, {dtype, 16, 16}, RigOptions().limits};
  EXPECT_THAT([&] { make_cuda_backend(setup); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr(words)));
}

TEST_P(CudaTest, WhatItCannotComputeIsRefusedByName) {
  expect_refusal(spec_of(), "float32", DType::kFloat32);
  expect_refusal(spec_of({.hidden = 68}), "hidden_size to be a multiple of 8, not 68");
  expect_refusal(spec_of({.intermediate = 130}), "intermediate_size to be a multiple of 8, not 130");
  expect_refusal(spec_of({.head_dim = 12}), "head_dim to be a multiple of 8, not 12");
  expect_refusal(spec_of({.head_dim = 520}), "head_dim of at most 512, not 520");

  model::ModelSpec spec = spec_of({.intermediate = 130});
  set_experts(spec, {.count = 4, .active = 2, .intermediate = 20}, {true, true});
  expect_refusal(spec, "an expert's intermediate size to be a multiple of 8, not 20");

  const auto latent = [](int head_dim, int rotary_dim, model::LatentAttention attention) {
    model::ModelSpec with_latents = spec_of({.kv_heads = 1, .head_dim = head_dim});
    with_latents.rope.rotary_dim = rotary_dim;
    set_latent(with_latents, attention);
    return with_latents;
  };
  expect_refusal(latent(24, 8, {520, 0, 16}), "kv_lora_rank of at most 512, not 520");
  expect_refusal(latent(24, 8, {20, 0, 16}), "kv_lora_rank to be a multiple of 8, not 20");
  expect_refusal(latent(24, 8, {32, 12, 16}), "q_lora_rank to be a multiple of 8, not 12");
  expect_refusal(latent(24, 8, {32, 0, 12}), "v_head_dim to be a multiple of 8, not 12");
  expect_refusal(latent(20, 8, {32, 0, 16}), "qk_nope_head_dim to be a multiple of 8, not 12");
  expect_refusal(latent(20, 4, {32, 0, 16}), "qk_rope_head_dim to be a multiple of 8, not 4");
  expect_refusal(latent(96, 72, {32, 0, 16}), "qk_rope_head_dim of at most 64, not 72");
}

TEST_P(CudaTest, LongStepsAttendAtEachHeadWidthAndWindow) {
  for (const auto& [head_dim, group, window] :
       {std::tuple(8, 1, 1), std::tuple(64, 3, 70), std::tuple(104, 4, 5), std::tuple(256, 2, 130)}) {
    SCOPED_TRACE(fmt::format("{} heads of {}", group, head_dim));
    model::ModelSpec spec = spec_of({.heads = group, .kv_heads = 1, .head_dim = head_dim});
    set_windows(spec, {0, window});
    Rig rig(GetParam(), spec);
    check_attention(rig, rig.batch({{0, 0, kMaxGraphRows + 5}, {1, 0, 1}, {2, 0, 37}}));
    check_attention(rig, rig.batch({{2, 37, 150}, {1, 1, 3}, {0, kMaxGraphRows + 5, 133}}));
    check_attention(rig, rig.batch({{0, kMaxGraphRows + 138, 1}, {2, 187, 2}}));
  }
}

TEST_P(CudaTest, LongStepsTakeHighRanksStacksAndMissingModules) {
  model::ModelSpec biased = spec_of({.hidden = 72, .intermediate = 264});
  biased.has_bias.fill(true);
  model::ModelSpec ungated = biased;
  ungated.gated_mlp = false;
  ungated.activation = model::Activation::kGeluTanh;
  for (const model::ModelSpec& spec : {biased, ungated}) {
    Rig rig(GetParam(), spec, {.pool_mib = 16});
    const WeightedAdapter high = rig.adapter(281);
    const WeightedAdapter few = rig.adapter(17, std::array{Module::kValue, Module::kUp}, -0.5F);
    const WeightedAdapter early = first_layer_adapter(rig);
    check_linears(rig, {{0, 0, 35, {high}},
                        {1, 0, 131, {few}},
                        {2, 0, 33, {early}},
                        {3, 0, 9, {early, high}},
                        {4, 0, 41, {early, few, rig.adapter(1)}},
                        {5, 0, 2},
                        {6, 0, 17, {early}}});
    check_linears(rig, {{0, 0, kMaxGraphRows + 1, {few}}});
  }
}

TEST_P(CudaTest, LongStepsSplitManyInputs) {
  Rig rig(GetParam(), spec_of({.intermediate = 4360}), {.pool_mib = 16});
  check_linears(rig, {{0, 0, kMaxGraphRows, {rig.adapter(9)}}, {1, 0, 1, {rig.adapter(3)}}});
}

// Past 8 GiB, neither a byte's offset nor an element's fits in 32 bits.
TEST_P(CudaTest, KeysAndAdaptersLieBeyond8GiB) {
  const RigOptions far = {.unused_mib = 8200};
  {
    Rig rig(GetParam(), spec_of(), far);
    const WeightedAdapter plain = rig.adapter(9);
    const WeightedAdapter dora = rig.variant(make_variant(rig.spec(), GetParam().dtype, Variant::kDora));
    check_linears(rig, {{0, 0, 3, {plain}}, {1, 0, 2, {dora}}});
    check_linears(rig, {{0, 3, kMaxGraphRows, {plain}}, {1, 2, 1, {dora}}});
  }
  model::ModelSpec spec = spec_of({.kv_heads = 1, .head_dim = 24});
  spec.rope = spec_of({.head_dim = 8}).rope;
  set_latent(spec, {.kv_rank = 40, .value_dim = 16});
  set_experts(spec, {.count = 4, .active = 2, .intermediate = 48}, {true, true});
  Rig rig(GetParam(), spec, far);
  const Batch batch = rig.batch({{0, 0, 19, {rig.adapter(5)}}});
  const double tolerance = GetParam().stored_tolerance();
  for (const Half half : {Half::kAttention, Half::kMlp}) {
    rig.write(Buffer::kHidden, rig.clearly_routed(batch, 0, 2 * tolerance));
    rig.write(Buffer::kResidual, rig.random(Buffer::kResidual, batch.rows));
    rig.half_layer(batch, 0, half);
    EXPECT_TRUE(rig.matches(Buffer::kHidden, tolerance));
  }
}

// No thread can read a row until kThreads of them are trying to.
class MatrixForThreads final : public QuantizedMatrix {
 public:
  static constexpr int kThreads = 3;

  MatrixForThreads() : QuantizedMatrix({Coding::kInt4, 32}, 64, 64) {}

  void read(int64_t /*row*/, std::span<uint8_t> /*codes*/, std::span<float> /*scales*/,
            std::span<uint8_t> /*zeros*/) const override {
    std::unique_lock lock(mutex_);
    readers_.insert(std::this_thread::get_id());
    arrived_.notify_all();
    gave_up_ |=
        !arrived_.wait_for(lock, std::chrono::seconds(20), [&] { return gave_up_ || readers() == kThreads; });
  }
  int readers() const { return static_cast<int>(readers_.size()); }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable arrived_;
  mutable std::set<std::thread::id> readers_;
  mutable bool gave_up_ = false;
};

TEST_P(CudaTest, AllThreadsPackAQuantizedMatrix) {
  Rig rig(GetParam(), spec_of(), {.threads = MatrixForThreads::kThreads});
  const MatrixForThreads matrix;
  rig.backend().make_matrix(Linear::kOutput, std::array{view_of(matrix)});
  EXPECT_EQ(matrix.readers(), MatrixForThreads::kThreads);
}

TEST_P(CudaTest, AStepMayOpenMoreTokensThanItsUploadHolds) {
  RigOptions options;
  options.limits.max_model_len = 32768;
  Rig rig(GetParam(), spec_of(), options);
  std::vector<Sequence> sequences(options.limits.max_slots);
  for (int slot = 0; slot < std::ssize(sequences); ++slot) sequences[slot].slot = slot;
  rig.embed(rig.batch(sequences));
  EXPECT_TRUE(rig.matches(Buffer::kHidden, GetParam().tolerance()));
}

TEST_P(CudaTest, AdaptersComeAndGoWhileStepsAreRecordedAndRun) {
  Rig rig(GetParam(), spec_of(), {.pool_mib = 16});
  const WeightedAdapter resident = rig.adapter(8);
  std::vector<Batch> batches;
  std::vector<std::vector<model::ScoredToken>> expected;
  for (int rows = 1; rows <= kMaxGraphRows; rows += 1 + rows / 4) {
    batches.push_back(rig.batch({{0, 0, rows, {resident}, 1}}));
    expected.push_back(rig.launch_decoder(batches.back(), Launch::kDirect)->wait());
  }

  WeightedAdapter latest = rig.adapter(5);
  {
    const std::jthread loader([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        rig.evict(latest);
        latest = rig.adapter(5);
      }
    });
    for (size_t i = 0; i < 10 * batches.size(); ++i) {
      const size_t which = i % batches.size();
      EXPECT_TRUE(rig.launch_decoder(batches[which], Launch::kThroughRunLayers)->wait() == expected[which]);
    }
  }
  check_linears(rig, {{0, 0, 3, {latest}}});
}

INSTANTIATE_TEST_SUITE_P(Kernels, CudaTest, testing::ValuesIn(cuda_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
