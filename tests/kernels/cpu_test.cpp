// What only the CPU back end has: its threads, its view of memory, and its refusal of float16.
#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"
#include "kernels/cpu/device/memory.h"
#include "kernels/cpu/device/thread_pool.h"
#include "tests/kernels/rig.h"

namespace lorafleet::kernels::cpu {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

TEST(CpuBackend, RefusesFloat16ByName) {
  EXPECT_THAT([] { Rig({"", Processor::kCpu, DType::kFloat16}, spec_of()); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("float16")));
}

TEST(ThreadPool, RunsEachTaskOnceWithFarMoreThreadsThanCores) {
  ThreadPool pool(33);
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> runs(job % 70);
    pool.run(std::ssize(runs), [&](int task, int /*thread*/) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
  }
}

TEST(ThreadPool, WakesSleepingWorkersAndWaitsForASlowOne) {
  constexpr int kThreads = 3;
  ThreadPool pool(kThreads);
  for (int job = 0; job < 3; ++job) {
    std::this_thread::sleep_for(20ms);
    std::atomic<int> started = 0;
    std::vector<int> runs(kThreads);
    // No task ends before all have started, so each needs a thread of its own.
    pool.run(kThreads, [&](int /*task*/, int thread) {
      ++started;
      while (started < kThreads) std::this_thread::yield();
      if (thread > 0) std::this_thread::sleep_for(10ms);
      ++runs[thread];
    });
    EXPECT_EQ(runs, std::vector(kThreads, 1));
  }
}

TEST(Mapping, RefusesMoreThanTheAddressSpace) {
  EXPECT_THROW(Mapping(size_t{1} << 60, PageSize::kHuge), InputError);
}

class HostMemory : public testing::Test {
 protected:
  HostMemory() { write("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  100 kB\nMemAvailable:  800 kB\n"); }
  ~HostMemory() override {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }

  void write(const fs::path& path, const std::string& text) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  std::pair<uint64_t, uint64_t> total_and_free() const {
    const DeviceMemory memory = host_memory(root_);
    return {memory.total_bytes, memory.free_bytes};
  }

 private:
  fs::path root_ = fs::temp_directory_path() / ("lorafleet-memory-" + std::to_string(getpid()));
};

TEST_F(HostMemory, IsWhatIsAvailableWithoutALimit) {
  write("proc/self/cgroup", "0::/pod\n");
  write("sys/fs/cgroup/pod/memory.max", "max\n");
  EXPECT_THAT(total_and_free(), testing::Pair(1024000U, 819200U));
}

TEST_F(HostMemory, HonoursAnAncestorsLimitAndCountsItsFileCacheAsFree) {
  write("proc/self/cgroup", "0::/pod/worker\n");
  write("sys/fs/cgroup/pod/worker/memory.max", "600000\n");
  write("sys/fs/cgroup/pod/memory.max", "500000\n");
  write("sys/fs/cgroup/pod/memory.current", "300000\n");
  write("sys/fs/cgroup/pod/memory.stat", "anon 100000\ninactive_file 150000\nactive_file 50000\n");
  EXPECT_THAT(total_and_free(), testing::Pair(500000U, 400000U));
}

TEST_F(HostMemory, HonoursAVersionOneLimitInAContainer) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "200000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "250000\n");
  EXPECT_THAT(total_and_free(), testing::Pair(200000U, 0U));
}

}  // namespace
}  // namespace lorafleet::kernels::cpu
