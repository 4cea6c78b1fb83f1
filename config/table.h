// The one list of settings. Flags, variables, TOML keys and --help are all made from it.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.h"

namespace lorafleet::config {

enum class Command {
  kServe,
  kGateway,
  kScheduler,
  kWorker,
  kBench,
  // These take any number of operands, where the others take one MODEL.
  kCheck,
  kAdd,
  kList,
  kActivate,
  kRollback,
  kCompare,
  kNote,
  kLog,
  kRemove,
  kMerge,
  kUnmerge,
  kBackup,
  kRestore,
  kChat,
  kStatus,
  kDrain,
  kUsage,
  kBatchSubmit,
  kBatchRun,
  kBatchList,
  kBatchShow,
  kBatchCancel,
  kBatchResults,
  kQuarantineList,
  kQuarantineLift,
  kNewKey,
  kDownload,
  kTrain,
  kTrainingList,
  kTrainingShow,
  kTrainingCancel,
};
// Those that run roles. The others have tables of their own.
inline constexpr std::array kCommands = {Command::kServe, Command::kGateway, Command::kScheduler,
                                         Command::kWorker};

// As it is typed: "serve", "adapter check".
std::string_view command_name(Command command);
constexpr bool takes_operands(Command command) { return command >= Command::kCheck; }

// The flag of a kSwitch stands alone, and that of a kOnOff has a value.
enum class ValueKind { kText, kNumber, kSwitch, kOnOff, kList };

// How a setting's text reaches its field.
struct Binding {
  ValueKind kind = ValueKind::kText;
  std::string placeholder;   // N, SIZE, ...
  std::string default_text;  // Empty where there is none, or where the help says it.
  // Throws InputError. A list's is called once a value.
  std::function<void(const std::string& value)> set;
};

// Settings that the same commands take.
struct Group {
  std::string_view title;  // Empty to stay out of --help.
  std::vector<Command> commands;

  bool includes(Command command) const;
};

struct Setting {
  std::string_view name;
  Binding binding;
  std::string_view help;
  std::string_view alias;  // vLLM's name, where it differs.
  Group group;
  std::string_view vllm_switch;  // vLLM's --NAME and --no-NAME, which mean true and false.
};

using Table = std::vector<Setting>;

// The table writes into `settings`, which must outlive it.
Table make_table(Settings& settings);

// By any of its names; null if there is none.
const Setting* find_setting(const Table& table, std::string_view name);

}  // namespace lorafleet::config
