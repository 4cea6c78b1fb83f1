// The stack machine, with those opcodes of protocols 2 to 5 that a dict of tensors can need.
#include "formats/pickle.h"

#include <fmt/format.h>

#include <map>

#include "base/json.h"
#include "base/signature.h"
#include "formats/byte_reader.h"

namespace lorafleet::model {
namespace {

using Kind = PickleValue::Kind;

constexpr size_t kMaxSteps = 2'000'000;  // A tensor takes about 35.
constexpr size_t kMaxTextBytes = 4096;
constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

void require(bool holds) {
  if (!holds) throw InputError("the file is damaged: its pickle is malformed");
}

class Machine {
 public:
  Machine(std::span<const std::byte> bytes, const Pickle::GlobalFilter& is_allowed,
          std::deque<PickleValue>& values)
      : reader_(bytes), is_allowed_(is_allowed), values_(values) {}

  const PickleValue* run() {
    for (size_t steps = 0; steps < kMaxSteps; ++steps) {
      const auto opcode = reader_.read<uint8_t>();
      if (opcode == static_cast<uint8_t>(Opcode::kStop)) return &top();
      step(opcode);
    }
    throw InputError(fmt::format("its pickle has over {} steps", kMaxSteps));
  }

 private:
  using Items = std::vector<const PickleValue*>;

  void step(uint8_t code) {
    // clang-format off
    switch (const auto opcode = static_cast<Opcode>(code)) {
      case Opcode::kProto: reader_.skip(1); return;
      case Opcode::kFrame: reader_.skip(8); return;
      case Opcode::kMark: return marks_.push_back(stack_.size());
      case Opcode::kNone: return push({});
      case Opcode::kNewTrue: return push({Kind::kInteger, 1});
      case Opcode::kNewFalse: return push({Kind::kInteger, 0});
      case Opcode::kBinInt: return push({Kind::kInteger, reader_.read<int32_t>()});
      case Opcode::kBinInt1: return push({Kind::kInteger, reader_.read<uint8_t>()});
      case Opcode::kBinInt2: return push({Kind::kInteger, reader_.read<uint16_t>()});
      case Opcode::kLong1: return push({Kind::kInteger, read_long()});
      case Opcode::kBinFloat: reader_.skip(8); return push({Kind::kReal});
      case Opcode::kBinUnicode: return push({Kind::kText, 0, read_text(reader_.read<uint32_t>())});
      case Opcode::kShortBinString:
      case Opcode::kShortBinUnicode: return push({Kind::kText, 0, read_text(reader_.read<uint8_t>())});
      case Opcode::kEmptyTuple: return push({Kind::kTuple});
      case Opcode::kEmptyList: return push({Kind::kList});
      case Opcode::kEmptyDict: return push({Kind::kDict});
      case Opcode::kTuple: return push({.kind = Kind::kTuple, .items = pop_to_mark()});
      case Opcode::kTuple1: return push({.kind = Kind::kTuple, .items = pop(1)});
      case Opcode::kTuple2: return push({.kind = Kind::kTuple, .items = pop(2)});
      case Opcode::kTuple3: return push({.kind = Kind::kTuple, .items = pop(3)});
      case Opcode::kAppend: return extend(Kind::kList, pop(1));
      case Opcode::kAppends: return extend(Kind::kList, pop_to_mark());
      case Opcode::kSetItem: return extend(Kind::kDict, pop(2));
      case Opcode::kSetItems: return extend(Kind::kDict, pop_to_mark());
      case Opcode::kBinPut: return remember(reader_.read<uint8_t>());
      case Opcode::kLongBinPut: return remember(reader_.read<uint32_t>());
      case Opcode::kMemoize: return remember(memo_.size());
      case Opcode::kBinGet: return recall(reader_.read<uint8_t>());
      case Opcode::kLongBinGet: return recall(reader_.read<uint32_t>());
      case Opcode::kGlobal: return push_global({read_line(), read_line()});
      case Opcode::kStackGlobal: return push_global(pop_two_texts());
      case Opcode::kReduce: return push_call(pop(2));
      case Opcode::kBinPersId: return push({.kind = Kind::kPersistent, .items = pop(1)});
      // A state dict's attribute _metadata, which holds its modules' versions.
      case Opcode::kBuild: pop(1); return require(top().kind == Kind::kDict);
      default: throw InputError(fmt::format("its pickle uses the opcode {:#04x}, which a dict of tensors never needs",
                                            static_cast<int>(opcode)));
    }
    // clang-format on
  }

  size_t reachable() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PickleValue& top() {
    require(reachable() > 0);
    return *stack_.back();
  }

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }

  Items pop(size_t count) {
    require(count <= reachable());
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    require(!marks_.empty());
    Items items = pop(reachable());
    marks_.pop_back();
    return items;
  }

  std::pair<std::string, std::string> pop_two_texts() {
    const Items items = pop(2);
    require(items[0]->kind == Kind::kText && items[1]->kind == Kind::kText);
    return {items[0]->text, items[1]->text};
  }

  void extend(Kind kind, const Items& items) {
    require(top().kind == kind && (kind == Kind::kList || items.size() % 2 == 0));
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void remember(size_t key) { memo_[key] = &top(); }

  void recall(size_t key) {
    require(memo_.contains(key));
    stack_.push_back(memo_.at(key));
  }

  void push_global(const std::pair<std::string, std::string>& module_and_name) {
    std::string name = module_and_name.first + "." + module_and_name.second;
    if (name != kOrderedDict && !is_allowed_(name)) {
      throw InputError(
          fmt::format("its pickle calls for {}, and only a dict of plain tensors is read", in_quotes(name)));
    }
    push({Kind::kGlobal, 0, std::move(name)});
  }

  void push_call(Items parts) {
    require(parts[0]->kind == Kind::kGlobal && parts[1]->kind == Kind::kTuple);
    if (parts[0]->text != kOrderedDict) return push({.kind = Kind::kCall, .items = std::move(parts)});
    require(parts[1]->items.empty());
    push({Kind::kDict});
  }

  int64_t read_long() {
    const std::span<const std::byte> bytes = reader_.take(reader_.read<uint8_t>());
    require(bytes.size() <= sizeof(int64_t));
    if (bytes.empty()) return 0;
    int64_t value = bytes.back() >= std::byte{0x80} ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string read_text(size_t size) {
    require(size <= kMaxTextBytes);
    return std::string(characters_of(reader_.take(size)));
  }

  std::string read_line() {
    std::string line = read_text(characters_of(reader_.rest()).find('\n'));
    reader_.skip(1);
    return line;
  }

  ByteReader reader_;
  const Pickle::GlobalFilter& is_allowed_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;  // The stack's height at each.
  std::map<size_t, PickleValue*> memo_;
};

}  // namespace

Pickle::Pickle(std::span<const std::byte> bytes, const GlobalFilter& is_allowed)
    : root_(Machine(bytes, is_allowed, values_).run()) {}

}  // namespace lorafleet::model
