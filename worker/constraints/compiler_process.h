// Compiles grammars in a child process, so that one that runs away or crashes costs only its own request.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "text/constraints/grammar.h"

namespace lorafleet::worker {

// Given this as its only argument, the program must call serve_compiles().
inline constexpr std::string_view kCompileCommand = "compile-grammars";

// Answers the CompilerProcess that started this process, until that closes. Returns the exit status.
int serve_compiles();

struct CompileOutcome {
  std::string compiled;
  std::string error;
  bool repeatable = true;  // The same text would meet the same error again.
};

// One thread at a time, but for interrupt().
class CompilerProcess {
 public:
  CompilerProcess();  // Throws InputError if no process can be started.
  CompilerProcess(const CompilerProcess&) = delete;
  CompilerProcess& operator=(const CompilerProcess&) = delete;
  ~CompilerProcess();

  // Blocks. The child keeps the last table, which `table_key` names, and the last few tenants' rules.
  CompileOutcome compile(const std::string& table_key, const text::TokenTable& table,
                         const std::string& tenant, text::GrammarKind kind, const std::string& text);
  // Ends the child, and the call in progress.
  void interrupt() const;
  bool alive() const;

 private:
  CompileOutcome cause_of_death() const;

  int socket_ = -1;
  pid_t child_ = -1;  // Reaped only by the destructor, so that the id stays its own.
  std::string table_key_;
};

}  // namespace lorafleet::worker
