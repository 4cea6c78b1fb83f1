// Groups the arguments by flag, as vLLM's parser does, and applies each flag's rule.
#include "cli/vllm/command_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "cli/vllm/config_file.h"
#include "cli/vllm/flags.h"
#include "config/table.h"
#include "config/values.h"

namespace lorafleet::cli::vllm {
namespace {

struct Flag {
  std::string typed;  // Without its value.
  std::string name;   // The long one, without dashes before it or a .MEMBER after it.
  std::vector<std::string> values;
  std::vector<std::string> arguments;  // As they were given.
};

bool is_flag(const std::string& argument) {
  return argument.size() > 1 && argument[0] == '-' &&
         std::isdigit(static_cast<unsigned char>(argument[1])) == 0;
}

bool takes_no_value(std::string_view name) {
  constexpr std::array kStarts = {"enable-", "disable-", "no-",      "skip-",
                                  "trust-",  "use-",     "enforce-", "language-model-only"};
  return name == "async-scheduling" ||
         std::ranges::any_of(kStarts, [&](const char* start) { return name.starts_with(start); });
}

Flag flag_of(const std::string& argument) {
  const size_t equals = argument.find('=');
  Flag flag{.typed = argument.substr(0, equals), .arguments = {argument}};
  const bool is_long = argument.starts_with("--");
  flag.name = flag.typed.substr(0, flag.typed.find('.')).substr(is_long ? 2 : 1);
  std::ranges::replace(flag.name, '_', '-');
  if (!is_long) flag.name = long_name_of(flag.name);
  if (equals != std::string::npos) flag.values.push_back(argument.substr(equals + 1));
  return flag;
}

class Translator {
 public:
  explicit Translator(config::Problems& problems) : problems_(problems) {}

  void read(const std::vector<std::string>& arguments) {
    has_model_ = has_model_ || std::ranges::count(arguments, "--model") > 0;
    for (auto next = arguments.begin(); next != arguments.end();) {
      if (*next == "--") {
        result_.arguments.insert(result_.arguments.end(), next, arguments.end());
        return;
      }
      if (!is_flag(*next)) {
        has_model_ = true;
        result_.arguments.push_back(*next++);
        continue;
      }
      Flag flag = flag_of(*next++);
      const config::Setting* own = config::find_setting(table_, flag.name);
      const bool is_switch =
          own != nullptr ? own->binding.kind == config::ValueKind::kSwitch || flag.name == own->vllm_switch
                         : takes_no_value(flag.name) || flag.typed.starts_with("-O");
      // Until MODEL has come, a further word may be it.
      const bool takes_list = flag.name == "lora-modules" ||
                              (has_model_ && flag.values.empty() && (own == nullptr || !is_switch));
      const auto is_value = [&](const std::string& word) {
        // The value of a flag of our own, such as a key, may begin with a dash.
        if (!is_switch && flag.values.empty()) return own != nullptr || !is_flag(word);
        return takes_list && !is_flag(word);
      };
      for (; next != arguments.end() && is_value(*next); ++next) {
        flag.values.push_back(*next);
        flag.arguments.push_back(*next);
      }
      apply(flag, own != nullptr);
    }
  }

  Translation result() && {
    // The command line wins over the file, and of one flag's values the last counts.
    result_.arguments.insert(result_.arguments.begin(), from_file_.begin(), from_file_.end());
    return std::move(result_);
  }

 private:
  void apply(const Flag& flag, bool is_own) {
    const std::string value = flag.values.empty() ? "" : flag.values.front();
    const bool is_negated = flag.name.starts_with("no-");
    const Rule* rule = find_rule(is_negated ? flag.name.substr(3) : flag.name, config::lower_case(value));
    if (is_own && flag.typed.find('.') != std::string::npos) {
      problems_.add(fmt::format("{}: give --{} one JSON object", flag.typed, flag.name));
    } else if (rule == nullptr) {
      pass_on(flag, is_own);
    } else if (is_negated) {
      drop(flag, rule->treatment == Treatment::kNeedless ? rule->text : "that is off");
    } else if (rule->treatment == Treatment::kNeedless) {
      drop(flag, rule->text);
    } else if (rule->treatment == Treatment::kRefused) {
      problems_.add(
          fmt::format("{} is not supported{}: {}", flag.typed, is_own ? " with this value" : "", rule->text));
    } else {
      add(rule->text, flag.values);
    }
  }

  void pass_on(const Flag& flag, bool is_own) {
    const std::vector<std::string>& values = flag.values;
    if (flag.name == "config" && values.size() == 1 && is_yaml_file(values[0])) {
      problems_.note([&] { read_file(values[0]); });
    } else if (flag.name == "served-model-name" && values.size() > 1) {
      add(flag.name, {values[0]});
      for (size_t i = 1; i < values.size(); ++i) add("model-alias", {values[i]});
    } else if (flag.name == "api-key" && values.size() > 1) {
      problems_.add(
          "--api-key takes one key: put several into a file for --api-keys, which `lorafleet api-key new` "
          "writes");
      add(flag.name, {values[0]});
    } else if (flag.name.starts_with("no-") && config::find_setting(table_, flag.name.substr(3)) != nullptr) {
      add(flag.name.substr(3) + "=false", values);
    } else if (is_own && !flag.typed.starts_with("--")) {
      add(flag.name, values);
    } else if (const std::string_view meant = is_own ? "" : closest_flag(flag.name); !meant.empty()) {
      problems_.add(fmt::format("unknown flag {} (did you mean --{}?)", flag.typed, meant));
    } else {
      std::ranges::copy(flag.arguments, std::back_inserter(result_.arguments));
    }
  }

  void read_file(const std::string& path) {
    Translator file(problems_);
    file.has_model_ = true;
    file.read(arguments_in_yaml(path));
    std::ranges::copy(file.result_.arguments, std::back_inserter(from_file_));
    std::ranges::copy(file.result_.notes, std::back_inserter(result_.notes));
  }

  void add(std::string_view name, const std::vector<std::string>& values) {
    result_.arguments.push_back(fmt::format("--{}", name));
    std::ranges::copy(values, std::back_inserter(result_.arguments));
  }

  void drop(const Flag& flag, std::string_view why) {
    result_.notes.push_back(fmt::format("{} is not needed here: {}", flag.typed, why));
  }

  config::Problems& problems_;
  config::Settings unused_;
  const config::Table table_ = config::make_table(unused_);
  bool has_model_ = false;
  std::vector<std::string> from_file_;
  Translation result_;
};

}  // namespace

Translation translate(const std::vector<std::string>& arguments, config::Problems& problems) {
  Translator translator(problems);
  translator.read(arguments);
  return std::move(translator).result();
}

}  // namespace lorafleet::cli::vllm
