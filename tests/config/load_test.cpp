// How flags, variables and files become one command's settings.
#include "config/load.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"

namespace lorafleet::config {
namespace {

namespace fs = std::filesystem;
using enum Command;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::UnorderedElementsAre;
using Arguments = std::vector<std::string>;

class Load : public testing::Test {
 protected:
  Load() { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  Settings load(const Arguments& arguments, Command command = kServe) const {
    return load_settings(command, arguments, environment);
  }

  std::string refusal(const Arguments& arguments, Command command = kServe) const {
    try {
      load(arguments, command);
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  Arguments adapters(const Arguments& arguments) const {
    Arguments pairs;
    for (const auto& [name, path, qkv_layout] : load(arguments).scheduler.adapters)
      pairs.push_back(name + " at " + path);
    return pairs;
  }

  void use_file(const std::string& text) {
    std::ofstream(folder / "settings.toml") << text;
    environment["LORAFLEET_CONFIG"] = folder / "settings.toml";
  }

  const fs::path folder = fs::temp_directory_path() / ("lorafleet-config-" + std::to_string(getpid()));
  Environment environment = {{"HOME", "/home/u"}};
};

TEST_F(Load, AFlagWinsOverAVariableAndAVariableOverTheFile) {
  use_file("port = 1\nthreads = 1\nhost-cache = '1MiB'\n");
  environment["LORAFLEET_PORT"] = "2";
  environment["LORAFLEET_THREADS"] = "2";
  const Settings settings = load({"m", "--port", "3"});
  EXPECT_EQ(settings.gateway.port, 3);
  EXPECT_EQ(settings.worker.threads, 2);
  EXPECT_EQ(settings.worker.host_cache_bytes, 1U << 20);
  EXPECT_EQ(settings.scheduler.steps_in_flight, 2);
}

TEST_F(Load, TheLastOfARepeatedFlagCounts) {
  EXPECT_EQ(load({"--port=1", "m", "--port", "0"}).gateway.port, 0);
}

TEST_F(Load, AValueThatIsOverriddenIsNotChecked) {
  environment["LORAFLEET_PORT"] = "eighty";
  EXPECT_EQ(load({"m", "--port", "80"}).gateway.port, 80);
  EXPECT_THAT(refusal({"m"}), AllOf(StartsWith("LORAFLEET_PORT"), HasSubstr("'eighty'")));
}

TEST_F(Load, ASwitchInTheFileCanBeTurnedOff) {
  use_file("dry-run = true");
  EXPECT_TRUE(load({"m"}).worker.dry_run);
  EXPECT_FALSE(load({"m", "--dry-run=false"}).worker.dry_run);
}

TEST_F(Load, VllmsSpellingsAreAccepted) {
  const Settings settings =
      load({"--model", "m", "--max_model_len=2K", "--dtype", "half", "--tensor-parallel-size", "1"});
  EXPECT_EQ(settings.role.model, "m");
  EXPECT_EQ(settings.role.max_model_len, 2048);
  EXPECT_EQ(settings.worker.dtype, DTypeChoice::kFloat16);
}

TEST_F(Load, OneFileServesEveryRole) {
  use_file(
      "model = 'm'\nlisten = 'tcp://*:7'\nscheduler = 'tcp://s:7'\nport = 9\npool_memory = '1GiB'\nreplicas "
      "= 3");
  EXPECT_EQ(load({}, kGateway).gateway.port, 9);
  EXPECT_EQ(load({}, kGateway).gateway.scheduler, "tcp://s:7");
  EXPECT_EQ(load({}, kScheduler).scheduler.listen, "tcp://*:7");
  EXPECT_EQ(load({}, kWorker).worker.pool_bytes, 1U << 30);
  EXPECT_EQ(load({}, kWorker).gateway.port, 8000);
  EXPECT_EQ(load({}, kServe).replicas, 3);
}

TEST_F(Load, VariablesOfOthersDoNoHarm) {
  environment["LORAFLEET_PORT"] = environment["LORAFLEET_METRICS_PORT"] = "tcp://10.0.0.7:80";
  environment["LORAFLEET_BIN_DIR"] = "bin";
  environment["LORAFLEET_THREADS"] = "";
  const Settings settings = load({"m"});
  EXPECT_EQ(settings.gateway.port, 8000);
  EXPECT_EQ(settings.role.metrics_port, std::nullopt);
  EXPECT_EQ(settings.worker.threads, std::nullopt);
}

TEST_F(Load, AnEmptyKeyNeverOpensTheServer) {
  EXPECT_THAT(refusal({"m", "--api-key", ""}), HasSubstr("--api-key"));
  EXPECT_THAT(refusal({"--api-key=", "m"}), HasSubstr("--api-key"));
  environment["LORAFLEET_API_KEY"] = "";
  EXPECT_THAT(refusal({"m"}), HasSubstr("LORAFLEET_API_KEY"));
  environment["LORAFLEET_API_KEY"] = "k\n";
  EXPECT_EQ(load({"m"}).gateway.api_key, "k");
}

TEST_F(Load, AdaptersComeInEveryForm) {
  EXPECT_THAT(adapters({"--adapter", "a=x=1", "m", "--adapter=b=~/y"}),
              ElementsAre("a at x=1", "b at /home/u/y"));
  EXPECT_THAT(adapters({"m", "--lora-modules", "a=x", R"({"name": "b", "path": "y", "base_model_name": "m"})",
                        "--port=1"}),
              ElementsAre("a at x", "b at y"));
  for (const char* text :
       {"adapter = ['b=x', 'a=y']", "[adapter]\nb = 'x'\na = 'y'",
        "[[lora_modules]]\nname = 'b'\npath = 'x'\n[[lora_modules]]\nname = 'a'\npath = 'y'"}) {
    use_file(text);
    EXPECT_THAT(adapters({"m"}), ElementsAre("b at x", "a at y")) << text;
  }
  for (const char* text : {"c=x, d=y", R"([{"name": "c", "path": "x"}, "d=y"])"}) {
    environment["LORAFLEET_ADAPTER"] = text;
    EXPECT_THAT(adapters({"m"}), ElementsAre("c at x", "d at y")) << text;
  }
}

TEST_F(Load, MalformedAdaptersAreRefused) {
  EXPECT_THAT(refusal({"m", "--adapter", "just/a/path"}), HasSubstr("'just/a/path' is not NAME=PATH"));
  EXPECT_THAT(refusal({"m", "--adapter", "a=x", "--lora-modules", "a=y"}), HasSubstr("'a' is given twice"));
  EXPECT_THAT(refusal({"m", "--lora-modules", R"({"name": "a"})"}), HasSubstr("path"));
  EXPECT_THAT(refusal({"m", "--lora-modules", R"({"name": "a", "path": "x", "scale": 2})"}),
              HasSubstr("scale"));
  EXPECT_THAT(refusal({"m", "--lora-modules", "{name: a}"}), HasSubstr("not valid JSON"));
}

TEST_F(Load, AnAdapterMayStateItsQkvLayout) {
  const auto layout = [&](const Arguments& arguments) {
    return load(arguments).scheduler.adapters.at(0).qkv_layout;
  };
  EXPECT_EQ(layout({"m", "--adapter", "a=x"}), "");
  EXPECT_EQ(layout({"m", "--adapter", R"({"name": "a", "path": "x", "qkv_layout": "grouped"})"}), "grouped");
  EXPECT_THAT(refusal({"m", "--adapter", R"({"name": "a", "path": "x", "qkv_layout": "qkv"})"}),
              HasSubstr("'qkv' is not one of grouped|concatenated"));
  for (const char* text : {"[adapter]\na = {path = 'x', qkv_layout = 'concatenated'}",
                           "[adapter.a]\npath = 'x'\nqkv_layout = 'concatenated'",
                           "[[adapter]]\nname = 'a'\npath = 'x'\nqkv_layout = 'concatenated'"}) {
    use_file(text);
    EXPECT_THAT(adapters({"m"}), ElementsAre("a at x")) << text;
    EXPECT_EQ(layout({"m"}), "concatenated") << text;
  }
}

TEST_F(Load, ThePrefixCacheTakesVllmsSwitches) {
  const auto is_on = [&](const Arguments& arguments) { return load(arguments).scheduler.prefix_cache; };
  EXPECT_TRUE(is_on({"m"}));
  EXPECT_FALSE(is_on({"m", "--prefix-cache", "off"}));
  EXPECT_FALSE(is_on({"--no-enable-prefix-caching", "m"}));
  EXPECT_FALSE(is_on({"m", "--enable-prefix-caching=false"}));
  EXPECT_TRUE(is_on({"--prefix-cache=off", "--enable_prefix_caching", "m"}));
  EXPECT_TRUE(is_on({"m", "--no-enable-prefix-caching", "--prefix-cache=on"}));
  for (const char* text : {"prefix-cache = 'off'", "prefix-cache = false", "enable_prefix_caching = false"}) {
    use_file(text);
    EXPECT_FALSE(is_on({"m"})) << text;
  }
  environment["LORAFLEET_ENABLE_PREFIX_CACHING"] = "1";
  EXPECT_TRUE(is_on({"m"}));
}

TEST_F(Load, AMergeIsCheckedAndNotGivenToEveryWorker) {
  const Settings settings = load({"m", "--merge", "a:0.5,b"});
  EXPECT_EQ(settings.worker.merge, "a:0.5,b");
  EXPECT_THAT(settings.worker_flags, ElementsAre("--model=m"));
  EXPECT_THAT(refusal({"m", "--merge", "a:half"}), AllOf(HasSubstr("--merge"), HasSubstr("'half'")));
}

TEST_F(Load, ThePoolIsSizedOneWay) {
  EXPECT_THAT(refusal({"m", "--pool-memory=1GiB", "--gpu-memory-utilization=0.5"}), HasSubstr("give one"));
  use_file("pool-memory = '1GiB'");
  const Settings settings = load({"m", "--gpu-memory-utilization=0.5"});
  EXPECT_EQ(settings.worker.pool_bytes, std::nullopt);
  EXPECT_EQ(settings.worker.gpu_memory_utilization, 0.5);
}

TEST_F(Load, BadArgumentsAreNamed) {
  EXPECT_THAT(refusal({"m", "--api-kee=secret"}), AllOf(HasSubstr("--api-kee"), Not(HasSubstr("secret"))));
  EXPECT_THAT(refusal({"m", "--port", "1"}, kWorker), HasSubstr("--port is a flag of `lorafleet gateway`"));
  EXPECT_THAT(refusal({"m", "--port", "65536"}), AllOf(StartsWith("--port"), HasSubstr("'65536'")));
  EXPECT_THAT(refusal({"m", "--device", "tpu"}), HasSubstr("'tpu' is not one of auto|cpu|cuda"));
  EXPECT_THAT(refusal({"m", "--port"}), HasSubstr("--port"));
  EXPECT_THAT(refusal({"m", "extra"}), HasSubstr("'extra'"));
}

TEST_F(Load, WhatACommandNeedsIsNamed) {
  EXPECT_THAT(refusal({}), HasSubstr("MODEL"));
  EXPECT_THAT(refusal({"m"}, kScheduler), HasSubstr("--listen"));
  EXPECT_THAT(refusal({"m"}, kGateway), HasSubstr("--scheduler"));
  EXPECT_THAT(refusal({"m"}, kWorker), HasSubstr("--scheduler"));
  EXPECT_TRUE(load({"--dry-run", "m"}, kWorker).worker.dry_run);
}

TEST_F(Load, ReplicasAreANumberOrARange) {
  const Settings range = load({"m", "--replicas=1..4"});
  EXPECT_EQ(range.replicas, 4);
  EXPECT_EQ(range.scheduler.min_replicas, 1);
  EXPECT_EQ(range.scheduler.max_replicas, 4);
  const Settings one = load({"m"});
  EXPECT_EQ(one.scheduler.min_replicas, 1);
  EXPECT_EQ(one.scheduler.max_replicas, 1);
  EXPECT_EQ(load({"m", "--replicas=0"}).scheduler.max_replicas, std::nullopt);
  for (const std::string value : {"3..1", "1..", "..2", "1..2..3", "a..b"})
    EXPECT_THAT(refusal({"m", "--replicas=" + value}), StartsWith("--replicas"));
  EXPECT_THAT(
      refusal({"m", "--listen=tcp://127.0.0.1:0", "--min-replicas=3", "--max-replicas=2"}, kScheduler),
      HasSubstr("--min-replicas 3"));
}

TEST_F(Load, FaultsInAFileAreNamedWithTheirLine) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"prot = 1", "'prot' is not a setting"},
      {"port = 1.5", "'1.5' is not a whole number"},
      {"port = [1, 2]", "'port' needs one number"},
      {"revision = 1.10", "'revision' needs a string"},
      {"[worker]\nthreads = 1", "'worker' is a section"},
      {"pool-memory = 2GiB", "not valid TOML"},
      {"config = 'other.toml'", "'config' cannot be set"}};
  for (const auto& [text, message] : faults) {
    use_file("model = 'm'\n" + text);
    EXPECT_THAT(refusal({}), AllOf(HasSubstr("settings.toml, line 2"), HasSubstr(message)));
  }
  use_file("host-cache = 1\nhost_cache = 2");
  EXPECT_THAT(refusal({"m"}), HasSubstr("another spelling"));
  EXPECT_THAT(refusal({"m", "--config", folder / "absent"}), HasSubstr("absent: No such file"));
  EXPECT_THAT(refusal({"m", "--config", folder}), HasSubstr("Is a directory"));
}

TEST_F(Load, AFileFromWindowsIsRead) {
  use_file("\xEF\xBB\xBFport = 9\r\nmodel = 'm'\r\n");
  EXPECT_EQ(load({}).gateway.port, 9);
}

TEST_F(Load, TheDataFolderFollowsXdg) {
  EXPECT_EQ(load({"org/m"}).scheduler.data_dir, "/home/u/.local/share/lorafleet/org/m");
  environment["XDG_DATA_HOME"] = "/data";
  EXPECT_EQ(load({"org/m"}).scheduler.data_dir, "/data/lorafleet/org/m");
  environment.clear();
  EXPECT_THAT(refusal({"org/m"}), HasSubstr("--data-dir"));
}

TEST_F(Load, AModelFolderGetsOneDataFolderOfItsOwn) {
  environment["XDG_DATA_HOME"] = "/data";
  const auto data_dir = [&](const std::string& model) { return load({model}).scheduler.data_dir; };
  fs::create_directories(folder / "a/m");
  fs::create_directories(folder / "b/m");
  EXPECT_EQ(data_dir(folder / "a/m"), data_dir(folder / "b/../a/m/"));
  EXPECT_NE(data_dir(folder / "a/m"), data_dir(folder / "b/m"));
  for (const std::string& model : Arguments{".", "..", "/", "../../absent", "a b", std::string(300, 'x')}) {
    EXPECT_EQ(data_dir(model).lexically_normal().parent_path(), "/data/lorafleet") << model;
    EXPECT_LT(data_dir(model).filename().string().size(), 255U);
  }
}

TEST_F(Load, ServePassesOnTheWorkersSettingsAndNoOthers) {
  use_file("dtype = 'bfloat16'\nadapter = ['a=x']");
  environment["LORAFLEET_LINK_TIMEOUT_MS"] = "700";
  EXPECT_THAT(
      load({"m", "--api-key=k", "--metrics-port=9", "--name=w", "--pool-memory=1GiB"}).worker_flags,
      UnorderedElementsAre("--model=m", "--dtype=bfloat16", "--link-timeout-ms=700", "--pool-memory=1GiB"));
}

}  // namespace
}  // namespace lorafleet::config
