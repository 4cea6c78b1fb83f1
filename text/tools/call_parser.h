// Splits a reply into text and tool calls as it arrives. It reads byte by byte, so how the reply is cut into
// pieces changes nothing.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tools/argument_readers.h"
#include "text/tools/call_format.h"

namespace lorafleet::text {

struct CallSyntax {
  CallFormat format = CallFormat::kHermes;
  std::vector<std::string> names;  // JSON with no marker before it is a call only if it names one of these.
  bool only_one = false;           // Whatever follows the first call is dropped.
  bool only_at_start = false;      // A reply that starts as text is all text.
  // By tool, the parameters that are strings, for a format that does not quote them.
  std::map<std::string, TextKeys> text_parameters;
};

struct ToolCall {
  std::string name;
  std::string arguments;  // As the model wrote them, if it writes JSON.
  bool operator==(const ToolCall&) const = default;
};

// Both only grow, and the arguments of the last call alone.
struct ParsedReply {
  std::string text;
  std::vector<ToolCall> calls;
  bool operator==(const ParsedReply&) const = default;
};

// What looks like a call is held back until its name is known and its arguments begin. If it breaks off
// before that, it is text. White space around calls is dropped.
class CallParser {
 public:
  // `syntax` outlives this.
  explicit CallParser(const CallSyntax& syntax)
      : syntax_(syntax),
        spelling_(spelling_of(syntax.format)),
        starts_(unmarked_starts(syntax.format, syntax.names)) {}

  void push(std::string_view piece);
  void finish();  // Releases what is held back.

  const ParsedReply& reply() const { return reply_; }
  bool done() const { return state_ == State::kDone; }  // With only_one, once that call is complete.

 private:
  enum class State : uint8_t { kText, kHead, kKey, kColon, kValue, kComma, kOtherArguments, kDone };
  enum class Member : uint8_t { kOther, kName, kArguments };

  // Finds the end of one JSON value.
  struct ValueScan {
    enum class Step : uint8_t { kInside, kLast, kPast, kBroken };
    Step take(char byte);

    int depth = 0;
    bool in_string = false;
    bool escaped = false;
    bool started = false;
  };

  // The call that is being read.
  struct Draft {
    bool marked = false;     // A marker came before it.
    bool bare = false;       // It has a name and arguments, but no object around them.
    bool announced = false;  // It is the reply's last call.
    bool has_arguments = false;
    std::string name;
    std::string arguments;
    Member member = Member::kOther;
    std::string value;  // The head, key or value so far.
    ValueScan scan;
    std::variant<PythonArguments, XmlArguments, GemmaArguments> reader;
  };

  // Those that return a bool return whether they have used the byte.
  bool take(char byte);
  void take_text(char byte);
  bool follow_marker();
  void open_call(bool marked, std::string_view head);
  bool take_head(char byte);
  void begin_arguments();
  bool take_key(char byte);
  bool take_value(char byte);
  bool end_value();
  bool announce();
  void end_call();
  void give_up();
  void release();

  const CallSyntax& syntax_;
  const CallSpelling& spelling_;
  std::vector<std::string> starts_;
  ParsedReply reply_;
  State state_ = State::kText;
  std::string held_;         // All that is neither text nor part of an announced call yet.
  std::string marker_;       // What follows that, and may begin a marker.
  bool after_call_ = false;  // No text has followed the last call.
  bool in_section_ = false;  // Nor has the closing of its section.
  Draft draft_;
};

}  // namespace lorafleet::text
