// Each half of a layer on two ranks, plain and fully sharded, against the whole layer in float64.
#include <fmt/core.h>

#include <thread>

#include "tests/kernels/rig.h"
#include "tests/kernels/variant_maker.h"

namespace lorafleet::kernels {
namespace {

using model::Linear;
using model::Module;

constexpr int kRanks = 2;

model::ModelSpec like_deepseek(int query_rank) {
  model::ModelSpec spec = spec_of({.hidden = 72, .kv_heads = 1, .head_dim = 24});
  spec.rope = spec_of({.head_dim = 8}).rope;
  set_latent(spec, {.kv_rank = 40, .query_rank = query_rank, .value_dim = 16, .interleaved = true});
  set_experts(spec, {.count = 4, .active = 2, .intermediate = 48, .shared_intermediate = 80}, {true, true});
  return spec;
}

class RanksTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && on_gpus() && cuda_device_count() < kRanks) GTEST_SKIP() << "there is only one GPU";
  }

  static bool on_gpus() { return GetParam().processor == Processor::kCuda; }

  static void check(const model::ModelSpec& spec, const RigOptions& options) {
    const GroupSetup group = {.node_ranks = kRanks};
    const auto ends = on_gpus() ? make_cuda_collectives(group) : make_cpu_collectives(group);
    for (const bool fully_sharded : {false, true}) {
      std::array<std::jthread, kRanks> threads;
      for (int index = 0; index < kRanks; ++index) {
        RigOptions own = options;
        own.pool_mib = 24;
        own.threads = 1;
        own.tp_rank = {index, kRanks, fully_sharded};
        own.collectives = ends[index].get();
        threads[index] = std::jthread(check_rank, spec, own);
      }
    }
  }

  static void check_rank(const model::ModelSpec& spec, const RigOptions& options) {
    // A half has several operations, and the ranks' shares are rounded before they are added.
    const double tolerance = GetParam().stored_tolerance();
    Rig rig(GetParam(), spec, options);
    const WeightedAdapter plain = rig.adapter(9);
    Mix mix = {{2, {plain}}, {1, {}}, {2, {{plain.adapter, 0.5F}, rig.adapter(3, Linear::kOutput)}}};
    for (const Variant variant : {Variant::kDora, Variant::kLoraBias})
      mix.push_back({2, {rig.variant(make_variant(spec, GetParam().dtype, variant))}});
    for (const Half half : {Half::kAttention, Half::kMlp}) {
      rig.backend().forget_recordings();
      for (const int rows : {3, 255}) {
        SCOPED_TRACE(fmt::format("rank {}, fully sharded {}, half {}, {} rows", options.tp_rank.index,
                                 options.tp_rank.fully_sharded, static_cast<int>(half), rows));
        mix[0].first = rows;
        const Batch batch = batch_of(rig, Linear::kOutput, mix);
        const bool routes = half == Half::kMlp && spec.experts.count > 0;
        rig.write(Buffer::kHidden, routes ? rig.clearly_routed(batch, 0, 2 * tolerance)
                                          : rig.random(Buffer::kHidden, batch.rows));
        rig.write(Buffer::kResidual, rig.random(Buffer::kResidual, batch.rows));
        rig.half_layer(batch, 0, half, Launch::kThroughRunLayers);
        EXPECT_TRUE(rig.matches(Buffer::kResidual, tolerance));
        EXPECT_TRUE(rig.matches(Buffer::kHidden, tolerance));
      }
    }
  }
};

TEST_P(RanksTest, ADenseLayerMatches) { check(spec_of({.hidden = 72}), {}); }

TEST_P(RanksTest, LatentAttentionAndExpertsMatch) { check(like_deepseek(48), {}); }

TEST_P(RanksTest, ActOrderAndQueriesWithoutALatentMatch) {
  check(like_deepseek(0), {.format_of = [](Module, int) { return PartFormat{{Coding::kInt4, 16}, true}; }});
}

// The instruction set has no part in how ranks share their work.
std::vector<Device> best_devices() {
  std::vector<Device> devices = all_devices();
  std::erase_if(devices, [](const Device& device) {
    return device.processor == Processor::kCpuAvx2 || device.processor == Processor::kCpuFallback;
  });
  return devices;
}

INSTANTIATE_TEST_SUITE_P(Kernels, RanksTest, testing::ValuesIn(best_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
