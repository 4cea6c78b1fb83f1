// The file is a zip of ROOT/data.pkl and ROOT/data/KEY, one a storage. The pickle makes each tensor by a call
// of _rebuild_tensor_v2(storage, offset, sizes, strides, ...).
#include "formats/torch_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/json.h"
#include "base/signature.h"
#include "formats/pickle.h"
#include "formats/stored_zip.h"

namespace lorafleet::model {
namespace {

using Kind = PickleValue::Kind;

constexpr size_t kMaxTensors = 100'000;
constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";

struct StorageType {
  std::string_view global;
  std::string_view dtype;  // As safetensors spells it.
  size_t element_bytes = 0;
};

constexpr std::array<StorageType, 10> kStorageTypes = {{
    {"torch.FloatStorage", "F32", 4},
    {"torch.HalfStorage", "F16", 2},
    {"torch.BFloat16Storage", "BF16", 2},
    {"torch.DoubleStorage", "F64", 8},
    {"torch.LongStorage", "I64", 8},
    {"torch.IntStorage", "I32", 4},
    {"torch.ShortStorage", "I16", 2},
    {"torch.CharStorage", "I8", 1},
    {"torch.ByteStorage", "U8", 1},
    {"torch.BoolStorage", "BOOL", 1},
}};

struct Storage {
  StorageType type;
  std::span<const std::byte> bytes;
};

const StorageType* storage_type(std::string_view global) {
  const auto type = std::ranges::find(kStorageTypes, global, &StorageType::global);
  return type != kStorageTypes.end() ? &*type : nullptr;
}

bool is_allowed(std::string_view global) {
  return global == kRebuildTensor || global == kRebuildParameter || storage_type(global) != nullptr;
}

void require_tensor_form(bool holds) {
  if (!holds) throw InputError("it is not a tensor");
}

const PickleValue& item_of(const PickleValue& whole, size_t index, Kind kind) {
  require_tensor_form(index < whole.items.size() && whole.items[index]->kind == kind);
  return *whole.items[index];
}

Shape sizes_of(const PickleValue& tuple) {
  require_tensor_form(tuple.items.size() <= kMaxDimensions);
  Shape sizes;
  for (size_t i = 0; i < tuple.items.size(); ++i) {
    sizes.push_back(item_of(tuple, i, Kind::kInteger).integer);
    require_tensor_form(sizes.back() >= 0);
  }
  return sizes;
}

bool is_row_major(const Shape& shape, const Shape& strides) {
  int64_t expected = 1;
  for (size_t i = shape.size(); i-- > 0; expected *= shape[i]) {
    if (shape[i] != 1 && strides[i] != expected) return false;
  }
  return true;
}

// How many elements a tensor that is not empty has. Throws InputError if one lies outside the storage.
uint64_t count_within(uint64_t elements, uint64_t offset, const Shape& shape, const Shape& strides) {
  uint64_t count = 1;
  uint64_t last = offset;
  bool overflowed = false;
  for (size_t i = 0; i < shape.size(); ++i) {
    uint64_t reach = 0;
    overflowed |= __builtin_mul_overflow(shape[i] - 1, strides[i], &reach);
    overflowed |= __builtin_add_overflow(last, reach, &last);
    overflowed |= __builtin_mul_overflow(count, shape[i], &count);
  }
  if (overflowed || last >= elements || count > elements)
    throw InputError(
        fmt::format("the file is damaged: it needs more than its storage's {} elements", elements));
  return count;
}

class TorchFile {
 public:
  TorchFile(std::span<const std::byte> file, Buffers& buffers)
      : members_(read_stored_zip(file)), buffers_(buffers) {
    const auto pickle = std::ranges::find_if(members_, [](const auto& member) {
      return member.first.ends_with("/data.pkl") && std::ranges::count(member.first, '/') == 1;
    });
    if (pickle == members_.end()) throw InputError("the file is a zip, but not one that torch.save wrote");
    root_ = pickle->first.substr(0, pickle->first.find('/'));
    if (members_.contains(root_ + "/byteorder") && characters_of(member("byteorder")) != "little")
      throw InputError("the file was saved on a big-endian machine, which is not supported");
  }

  std::vector<StoredTensor> tensors() {
    const Pickle pickle(member("data.pkl"), is_allowed);
    const PickleValue& dict = pickle.root();
    if (dict.kind != Kind::kDict) throw InputError("it holds no dict of tensors");
    if (dict.items.size() > 2 * kMaxTensors)
      throw InputError(fmt::format("it has over {} tensors", kMaxTensors));
    std::vector<StoredTensor> tensors;
    for (size_t i = 0; i < dict.items.size(); i += 2) {
      const PickleValue& name = *dict.items[i];
      const PickleValue& value = *dict.items[i + 1];
      if (name.kind != Kind::kText) throw InputError("its dict has a key that is no name");
      if (value.kind == Kind::kNone && name.text.ends_with("._extra_state")) continue;  // Megatron's layers'.
      tensors.push_back(within("entry " + in_quotes(name.text), [&] { return tensor_of(value); }));
      tensors.back().name = name.text;
    }
    return tensors;
  }

 private:
  std::span<const std::byte> member(const std::string& name) const {
    const auto found = members_.find(root_ + "/" + name);
    if (found == members_.end())
      throw InputError(fmt::format("the file is damaged: it lacks {}", in_quotes(name)));
    return found->second;
  }

  // The id is ("storage", type, key, device, elements).
  Storage storage_of(const PickleValue& persistent) const {
    const PickleValue& id = item_of(persistent, 0, Kind::kTuple);
    const StorageType* type = storage_type(item_of(id, 1, Kind::kGlobal).text);
    require_tensor_form(item_of(id, 0, Kind::kText).text == "storage" && type != nullptr);
    return {*type, member("data/" + item_of(id, 2, Kind::kText).text)};
  }

  StoredTensor tensor_of(const PickleValue& value) {
    require_tensor_form(value.kind == Kind::kCall);
    const bool is_parameter = value.items[0]->text == kRebuildParameter;
    const PickleValue& call = is_parameter ? item_of(*value.items[1], 0, Kind::kCall) : value;
    require_tensor_form(call.items[0]->text == kRebuildTensor);
    const PickleValue& arguments = *call.items[1];
    // After requires_grad and the hooks come flags that stand for a pending negation or conjugation.
    if (arguments.items.size() > 6 && !arguments.items[6]->items.empty())
      throw InputError("it is a negated view; call resolve_neg() before saving");

    const Storage storage = storage_of(item_of(arguments, 0, Kind::kPersistent));
    const int64_t offset = item_of(arguments, 1, Kind::kInteger).integer;
    StoredTensor tensor{"", std::string(storage.type.dtype), sizes_of(item_of(arguments, 2, Kind::kTuple))};
    const Shape strides = sizes_of(item_of(arguments, 3, Kind::kTuple));
    require_tensor_form(offset >= 0 && strides.size() == tensor.shape.size());
    if (std::ranges::count(tensor.shape, 0) == 0)
      tensor.bytes = bytes_of(storage, offset, tensor.shape, strides);
    return tensor;
  }

  std::span<const std::byte> bytes_of(const Storage& storage, uint64_t offset, const Shape& shape,
                                      const Shape& strides) {
    const size_t width = storage.type.element_bytes;
    const uint64_t count = count_within(storage.bytes.size() / width, offset, shape, strides);
    if (is_row_major(shape, strides)) return storage.bytes.subspan(offset * width, count * width);
    const std::span<std::byte> copy = buffers_.zeros(count * width);
    for (uint64_t i = 0; i < count; ++i) {
      uint64_t from = offset;
      for (uint64_t rest = i, axis = shape.size(); axis-- > 0; rest /= shape[axis])
        from += rest % shape[axis] * strides[axis];
      std::memcpy(&copy[i * width], &storage.bytes[from * width], width);
    }
    return copy;
  }

  ZipMembers members_;
  Buffers& buffers_;
  std::string root_;
};

}  // namespace

std::vector<StoredTensor> read_torch_file(std::span<const std::byte> file, Buffers& buffers) {
  refuse_placeholder(file);
  const std::string_view text = characters_of(file);
  if (text.size() > 8 && text[8] == '{')
    throw InputError("it looks like a safetensors file; give it the ending .safetensors");
  if (text.starts_with('\x80')) {
    throw InputError(
        "it is a bare pickle, as torch.save wrote before PyTorch 1.6, which is not supported; load it and "
        "save "
        "it again");
  }
  if (!text.starts_with("PK")) throw InputError("not a file that torch.save wrote");
  std::vector<StoredTensor> tensors = TorchFile(file, buffers).tensors();
  if (tensors.empty()) {
    throw InputError(fmt::format(
        "it holds no tensors, in {} bytes: the trainer saved an empty dict, as scripts that replace "
        "model.state_dict do; take the weights from a checkpoint",
        file.size()));
  }
  return tensors;
}

}  // namespace lorafleet::model
