// The decisions of `serve` that an end-to-end test on one small machine cannot reach.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"
#include "cli/address.h"
#include "cli/serve/cpus.h"
#include "cli/serve/greeting.h"
#include "cli/serve/supervisor.h"
#include "cli/serve/worker_commands.h"

namespace lorafleet::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(Replicas, EachGetsTheNextVisibleGpu) {
  const config::Settings settings{.replicas = 2};
  EXPECT_THAT(plan_replicas(settings, {}, {.gpus = 4})[1].environment, ElementsAre("CUDA_VISIBLE_DEVICES=1"));
  const auto launches = plan_replicas(settings, {{"CUDA_VISIBLE_DEVICES", "5,GPU-ab,0"}}, {.gpus = 3});
  EXPECT_THAT(launches[0].environment, ElementsAre("CUDA_VISIBLE_DEVICES=5"));
  EXPECT_THAT(launches[1].environment, ElementsAre("CUDA_VISIBLE_DEVICES=GPU-ab"));
}

TEST(Replicas, EachGetsAGpuForEachRank) {
  const auto launches = plan_replicas({.worker = {.tp = 2}, .replicas = 2}, {}, {.gpus = 4});
  EXPECT_THAT(launches[1].environment, ElementsAre("CUDA_VISIBLE_DEVICES=2,3"));
}

TEST(Replicas, StayOnTheGpusThatServeHasSeen) {
  const config::Settings settings = {.worker = {.threads = 1}, .worker_flags = {"--device=auto"}};
  EXPECT_THAT(plan_replicas(settings, {}, {.gpus = 1})[0].arguments,
              ElementsAre("worker", "--device=cuda", "--name=worker"));
  EXPECT_THAT(plan_replicas(settings, {}, {.gpus = 0})[0].arguments,
              ElementsAre("worker", "--device=auto", "--name=worker"));
}

TEST(Replicas, MoreThanTheGpusAreRefused) {
  EXPECT_THROW(plan_replicas({.worker = {.tp = 2}, .replicas = 2}, {}, {.gpus = 3}), InputError);
  EXPECT_THROW(plan_replicas({.replicas = 3}, {}, {.gpus = 2}), InputError);
}

TEST(Replicas, ShareTheCpusUnlessThreadsAreGiven) {
  config::Settings settings{.worker = {.name = "w"}, .replicas = 3};
  const auto launches = plan_replicas(settings, {}, {.cpus = 8});
  EXPECT_THAT(launches[1].arguments, ElementsAre("worker", "--threads=3", "--name=w-1"));
  EXPECT_THAT(launches[2].arguments, ElementsAre("worker", "--threads=2", "--name=w-2"));
  EXPECT_THAT(plan_replicas(settings, {}, {.cpus = 1})[2].arguments,
              ElementsAre("worker", "--threads=1", "--name=w-2"));
  settings = {.worker = {.threads = 5}, .worker_flags = {"--threads=5"}};
  EXPECT_THAT(plan_replicas(settings, {}, {.cpus = 8})[0].arguments,
              ElementsAre("worker", "--threads=5", "--name=worker"));
}

TEST(Backoff, DoublesUpToALimitAndForgetsAfterAHealthyRun) {
  Backoff backoff;
  EXPECT_EQ(backoff.after_crash(1s), 250ms);
  EXPECT_EQ(backoff.after_crash(1s), 500ms);
  for (int crash = 0; crash < 100; ++crash) backoff.after_crash(1s);
  EXPECT_EQ(backoff.after_crash(1s), 30s);
  EXPECT_EQ(backoff.after_crash(1h), 250ms);
}

TEST(Cpus, TheQuotaIsTheLeastOfAGroupAndItsParents) {
  const fs::path mount = fs::temp_directory_path() / ("lorafleet-cgroup-" + std::to_string(getpid()));
  fs::create_directories(mount / "pod/container");
  fs::create_directories(mount / "cpu");
  std::ofstream(mount / "self") << "0::/pod/container\n";
  std::ofstream(mount / "pod/container/cpu.max") << "max 100000\n";
  EXPECT_EQ(cpu_quota(mount / "self", mount), std::nullopt);
  std::ofstream(mount / "pod/container/cpu.max") << "800000 100000\n";
  std::ofstream(mount / "pod/cpu.max") << "350000 100000\n";
  EXPECT_EQ(cpu_quota(mount / "self", mount), 3);
  std::ofstream(mount / "cpu/cpu.cfs_quota_us") << "50000\n";
  std::ofstream(mount / "cpu/cpu.cfs_period_us") << "100000\n";
  EXPECT_EQ(cpu_quota(mount / "self", mount), 1);
  fs::remove_all(mount);
}

TEST(Address, WildcardsAreReachedOnLoopback) {
  EXPECT_EQ(reachable("tcp://*:5555"), "tcp://127.0.0.1:5555");
  EXPECT_EQ(reachable(gateway_url({.role = {.host = "0.0.0.0"}}, 80)), "http://127.0.0.1:80");
  EXPECT_EQ(reachable(gateway_url({.role = {.host = "::"}}, 80)), "http://[::1]:80");
  EXPECT_EQ(reachable("tcp://10.0.0.0:1"), "tcp://10.0.0.0:1");
}

TEST(Address, OnlyLoopbackNeedsNoKey) {
  for (const char* host : {"127.0.0.1", "localhost", "::1"}) EXPECT_TRUE(is_loopback(host)) << host;
  for (const char* host : {"0.0.0.0", "::", "10.0.0.1", "127.example.org", "*"})
    EXPECT_FALSE(is_loopback(host)) << host;
}

TEST(Greeting, NamesTheKeysVariableAndNeverTheKey) {
  const config::Settings settings{.role = {.model = "m"}, .gateway = {.api_key = "secret"}};
  EXPECT_THAT(greeting(settings, {}, "http://h:1", Prompt::kChat),
              AllOf(HasSubstr("Bearer $LORAFLEET_API_KEY"), Not(HasSubstr("secret"))));
}

}  // namespace
}  // namespace lorafleet::cli
