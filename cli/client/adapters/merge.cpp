// `lorafleet adapter merge` and `unmerge`: into a checkpoint on this machine, or into a running replica.
#include <fmt/format.h>

#include <deque>

#include "adapter/merge/export.h"
#include "cli/client/actions.h"
#include "cli/client/adapters/base.h"
#include "cli/client/adapters/source.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"
#include "config/stack.h"
#include "model/quantization/scheme.h"

namespace lorafleet::cli::client {
namespace {

const model::ImportedAdapter& only_adapter(const OpenSource& source) {
  if (source.adapters().size() == 1) return source.adapters().front();
  throw InputError(
      fmt::format("it holds {} adapters, and a stack's PATH must hold one", source.adapters().size()));
}

// Each member points into the one before it.
struct OpenAdapter {
  OpenAdapter(const std::string& path, Base& base, const Options& options, Scratch& scratch)
      : source(path, options, scratch), mapped(only_adapter(source)), checked(base.check(mapped.files())) {}

  OpenSource source;
  model::MappedAdapter mapped;
  model::CheckedAdapter checked;
};

[[noreturn]] void refuse(const std::string& path, std::string_view reason) {
  throw sdk::Error(sdk::Error::Kind::kRefused, fmt::format("{} is refused: {}", path, reason));
}

model::ExportSummary write_checkpoint(const Options& options, const std::vector<config::StackItem>& stack) {
  Base base(options.operands.front(), options);
  check_mergeable(base.spec());
  Scratch scratch;
  std::deque<OpenAdapter> opened;
  std::vector<model::ExportItem> items;
  for (const auto& [path, strength] : stack) {
    try {
      opened.emplace_back(path, base, options, scratch);
    } catch (const InputError& error) {
      std::error_code ignored;
      const bool may_be_name = !std::filesystem::exists(path, ignored);
      refuse(path, fmt::format("{}{}", error.what(),
                               may_be_name ? " (--output takes paths and ids, not names of a catalog)" : ""));
    }
    const model::Adapter& adapter = opened.back().checked.adapter;
    if (!adapter.runs_alone.empty() && (stack.size() > 1 || strength != 1)) {
      refuse(path, "it cannot be scaled or combined with other adapters: " + adapter.runs_alone);
    }
    for (const std::string& warning : adapter.warnings)
      fmt::print(stderr, "lorafleet: warning: {}\n", one_line(path + ": " + warning));
    items.push_back({{&adapter, strength}, opened.back().mapped.files()});
  }
  const std::filesystem::path folder = base.text_folder();
  const model::Checkpoint& weights = base.weights();
  ProgressLine line("Merging");
  const auto progress = [&, show = line.bytes()](uint64_t done, uint64_t total) {
    scratch.throw_if_interrupted();
    show(done, total);
  };
  scratch.defer_signals();
  return model::export_merged(folder, base.spec(), weights, items, options.output,
                              {.dtype = options.dtype, .progress = progress});
}

std::vector<config::StackItem> stack_of(const Options& options, size_t operands, std::string_view usage) {
  options.require(options.operands.size() == operands, usage);
  std::vector<config::StackItem> stack = config::parse_stack(options.operands.back());
  options.require(!stack.empty(), usage);
  return stack;
}

Exit merge_checkpoint(const Options& options) {
  const model::ExportSummary summary =
      write_checkpoint(options, stack_of(options, 2, "a MODEL and one PATH[:STRENGTH],... with --output"));
  const std::string_view dtype = name_of(summary.dtype);
  if (options.json) {
    fmt::print(R"({{"output":{},"dtype":"{}","bytes":{},"shards":{},"vocab_size":{},"untied":{}}})"
               "\n",
               json_text(options.output), dtype, summary.bytes, summary.shards, summary.vocab,
               summary.untied);
  } else {
    print_output("{} holds the merged model: {} of {} in {}{}\n", one_line(options.output),
                 format_bytes(summary.bytes), dtype, counted(summary.shards, "file"),
                 summary.untied ? ", with the head untied from the embedding" : "");
  }
  return Exit::kDone;
}

Exit print_switch(const Options& options, const std::string& line) {
  if (options.json) {
    print_output("{{\"replica\":{},\"message\":{}}}\n", json_text(options.replica), json_text(line));
  } else {
    print_output("{}\n", one_line(line));
  }
  return Exit::kDone;
}

}  // namespace

Exit merge(const Options& options) {
  options.require(options.output.empty() != options.replica.empty(), "either --output DIR or --replica ID");
  if (options.replica.empty()) return merge_checkpoint(options);
  stack_of(options, 1, "one NAME[:STRENGTH],... with --replica");
  return print_switch(options, sdk::Client(options.server).merge(options.replica, options.operands.front()));
}

Exit unmerge(const Options& options) {
  options.require(options.operands.empty() && !options.replica.empty(),
                  "--replica ID, and no other argument");
  return print_switch(options, sdk::Client(options.server).unmerge(options.replica));
}

}  // namespace lorafleet::cli::client
