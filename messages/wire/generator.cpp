// A plugin of the Cap'n Proto compiler. For each schema it writes a header of plain C++ structs, and for all
// of them together the code that encodes and decodes those. annotations.capnp gives the rules.
#include "messages/wire/capnp.h"

#include <capnp/schema.capnp.h>
#include <fmt/format.h>

#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace {

using Field = capnp::schema::Field::Reader;
using Node = capnp::schema::Node::Reader;
using Type = capnp::schema::Type::Reader;
using Value = capnp::schema::Value::Reader;

std::string capitalized(std::string name) {
  name[0] = static_cast<char>(std::toupper(name[0]));
  return name;
}

std::string in_snake_case(const std::string& name) {
  std::string snake;
  for (const char letter : name)
    snake += std::isupper(letter) != 0 ? fmt::format("_{:c}", std::tolower(letter)) : std::string(1, letter);
  return snake;
}

std::string own_name(Node node) {
  return capitalized(node.getDisplayName().cStr() + node.getDisplayNamePrefixLength());
}

std::string header_of(const std::string& schema) {
  return schema.substr(schema.starts_with('/') ? 1 : 0,
                       schema.rfind('.') - (schema.starts_with('/') ? 1 : 0)) +
         ".gen.h";
}

class Generator {
 public:
  explicit Generator(capnp::schema::CodeGeneratorRequest::Reader request) {
    for (const Node node : request.getNodes()) nodes_.emplace(node.getId(), node);
    std::string includes = "#include \"messages/wire/capnp.h\"\n";
    for (const auto file : request.getRequestedFiles()) {
      const std::string schema = file.getFilename().cStr();
      if (schema.ends_with("/annotations.capnp")) continue;
      write_header(file);
      includes += fmt::format("#include \"{}.c++\"\n#include \"{}\"\n", schema, header_of(schema));
    }
    std::ofstream("messages/codecs.gen.cpp") << includes << "namespace lorafleet::wire {\n"
                                             << codec_declarations_ << codecs_ << "}\n"
                                             << roots_;
  }

 private:
  template <class Annotated>
  std::optional<Value> annotation(Annotated annotated, const std::string& name) const {
    for (const auto found : annotated.getAnnotations()) {
      if (own_name(nodes_.at(found.getId())) == capitalized(name)) return found.getValue();
    }
    return std::nullopt;
  }

  // ---- Names

  // As the compiler's own plugin calls it.
  std::string wire_name(Node node) const {
    if (node.isFile()) return fmt::format("::{}", annotation(node, "namespace").value().getText().cStr());
    return wire_name(nodes_.at(node.getScopeId())) + "::" + own_name(node);
  }

  std::string plain_name(Node node) const {
    if (const auto existing = annotation(node, "existing"))
      return fmt::format("::lorafleet::{}", existing->getText().cStr());
    if (annotation(node, "box")) return plain_type(node.getStruct().getFields()[0]);
    const std::string_view wire = "::lorafleet::wire";
    return wire_name(node).replace(0, wire.size(), "::lorafleet::messages");
  }

  std::string plain_type(Type type) const {
    using Which = capnp::schema::Type;
    static const std::map<Which::Which, const char*> simple = {
        {Which::BOOL, "bool"},       {Which::INT32, "int32_t"},   {Which::INT64, "int64_t"},
        {Which::UINT16, "uint16_t"}, {Which::UINT32, "uint32_t"}, {Which::UINT64, "uint64_t"},
        {Which::FLOAT32, "float"},   {Which::FLOAT64, "double"},  {Which::TEXT, "std::string"},
        {Which::DATA, "std::string"}};
    if (type.isList()) return fmt::format("std::vector<{}>", plain_type(type.getList().getElementType()));
    if (type.isEnum()) return plain_name(nodes_.at(type.getEnum().getTypeId()));
    if (type.isStruct()) return plain_name(nodes_.at(type.getStruct().getTypeId()));
    return simple.at(type.which());
  }

  std::string plain_type(Field field) const {
    if (field.isGroup()) return plain_name(nodes_.at(field.getGroup().getTypeId()));
    if (const auto id = annotation(field, "id")) return id->getText().cStr();
    const std::string type = plain_type(field.getSlot().getType());
    return annotation(field, "optional") ? fmt::format("std::optional<{}>", type) : type;
  }

  // ---- Structs

  void write_header(capnp::schema::CodeGeneratorRequest::RequestedFile::Reader file) {
    const Node node = nodes_.at(file.getId());
    std::ofstream header(header_of(file.getFilename().cStr()));
    header << "// Generated from " << file.getFilename().cStr()
           << ", which says what each field means.\n#pragma once\n";
    for (const char* name : {"compare", "cstdint", "optional", "string", "string_view", "variant", "vector"})
      header << "#include <" << name << ">\n";
    for (const auto imported : file.getImports()) {
      const std::string schema = imported.getName().cStr();
      if (schema.starts_with("/messages/") && !schema.ends_with("/annotations.capnp"))
        header << "#include \"" << header_of(schema) << "\"\n";
    }
    if (const auto includes = annotation(node, "includes")) {
      for (const auto name : includes->getList().getAs<capnp::List<capnp::Text>>())
        header << "#include \"" << name.cStr() << "\"\n";
    }
    scope_ = plain_name(node).substr(2);
    ids_.clear();
    std::string types;
    for (const auto nested : node.getNestedNodes()) types += declare(nodes_.at(nested.getId()));
    header << "namespace " << scope_ << " {\n";
    for (const std::string& id : ids_) header << "enum class " << id << " : uint64_t;\n";
    header << types << "}\n";
  }

  std::string declare(Node node) {
    node.isEnum() ? add_enum_codec(node) : add_struct_codec(node);
    if (annotation(node, "existing") || annotation(node, "box")) return "";
    const std::string name = own_name(node);
    std::string members;
    if (node.isEnum()) {
      for (const auto value : node.getEnum().getEnumerants())
        members += fmt::format("k{}, ", capitalized(value.getName().cStr()));
      return fmt::format("enum class {} : uint8_t {{ {}}};\n", name, members);
    }
    const auto fields = node.getStruct().getFields();
    const std::string functions = annotation(node, "root") ? add_root(node) : "";
    if (node.getStruct().getDiscriminantCount() > 0) {
      for (const Field field : fields) members += (members.empty() ? "" : ", ") + plain_type(field);
      return fmt::format("using {} = std::variant<{}>;\n{}", name, members, functions);
    }
    for (const auto nested : node.getNestedNodes()) members += declare(nodes_.at(nested.getId()));
    for (const Field field : fields) {
      if (field.isGroup()) members += declare(nodes_.at(field.getGroup().getTypeId()));
      if (const auto id = annotation(field, "id")) ids_.insert(id->getText().cStr());
      members += fmt::format("  {} {}{};\n", plain_type(field), in_snake_case(field.getName().cStr()),
                             initializer(field));
    }
    return fmt::format("struct {0} {{\n{1}  {2}(const {0}&) const = default;\n}};\n{3}", name, members,
                       annotation(node, "ordered") ? "auto operator<=>" : "bool operator==", functions);
  }

  static std::string initializer(Field field) {
    if (field.isGroup()) return "";
    const Value value = field.getSlot().getDefaultValue();
    if (value.isText() || value.isData() || value.isList() || value.isStruct()) return "";
    if (!field.getSlot().getHadExplicitDefault()) return " = {}";
    if (value.isBool()) return fmt::format(" = {}", value.getBool());
    if (value.isFloat32()) return fmt::format(" = {}", value.getFloat32());
    KJ_REQUIRE(value.isInt32() || value.isInt64(), "no default of this type is generated", field.getName());
    return fmt::format(" = {}", value.isInt32() ? value.getInt32() : value.getInt64());
  }

  // ---- Codecs. `write` fills a builder or converts an enum, and `read` returns the plain value.

  void add_function(const std::string& signature, const std::string& body) {
    codec_declarations_ += fmt::format("static {};\n", signature);
    codecs_ += fmt::format("static {} {{\n{}}}\n", signature, body);
  }

  void add_enum_codec(Node node) {
    const std::string plain = plain_name(node);
    std::string writes;
    std::string reads;
    int number = 0;
    for (const auto value : node.getEnum().getEnumerants()) {
      const std::string name = fmt::format("{}::k{}", plain, capitalized(value.getName().cStr()));
      writes += fmt::format("  if (from == {}) return static_cast<{}>({});\n", name, wire_name(node), number);
      reads += fmt::format("  if (static_cast<int>(from) == {}) return {};\n", number++, name);
    }
    const std::string unknown = "  KJ_FAIL_REQUIRE(\"an enum has no such value\");\n";
    add_function(fmt::format("{} write({} from)", wire_name(node), plain), writes + unknown);
    add_function(fmt::format("{} read({} from)", plain, wire_name(node)), reads + unknown);
  }

  void add_struct_codec(Node node) {
    const bool is_union = node.getStruct().getDiscriminantCount() > 0;
    std::string writes;
    std::string reads;
    for (const Field field : node.getStruct().getFields()) {
      const std::string name = capitalized(field.getName().cStr());
      const std::string member = annotation(node, "box") ? "" : "." + in_snake_case(field.getName().cStr());
      if (is_union) {
        const int index = field.getDiscriminantValue();
        writes += fmt::format("  if (from.index() == {0}) return write(to.init{1}(), std::get<{0}>(from));\n",
                              index, name);
        reads += fmt::format("  if (from.is{0}()) return read(from.get{0}());\n", name);
      } else if (annotation(field, "optional")) {
        writes += fmt::format("  if (from{}) {{ {} }}\n", member,
                              write_field(field, fmt::format("(*from{})", member)));
        reads += fmt::format("  if (from.has{}()) {{ {} }}\n", name,
                             read_field(field, fmt::format("to{}.emplace()", member)));
      } else {
        writes += fmt::format("  {}\n", write_field(field, "from" + member));
        reads += fmt::format("  {}\n", read_field(field, "to" + member));
      }
    }
    const std::string plain = plain_name(node);
    add_function(fmt::format("void write({}::Builder to, const {}& from)", wire_name(node), plain), writes);
    add_function(fmt::format("{} read({}::Reader from)", plain, wire_name(node)),
                 is_union ? reads + "  KJ_FAIL_REQUIRE(\"a union has no such member\");\n"
                          : fmt::format("  {} to = {{}};\n{}  return to;\n", plain, reads));
  }

  // For all but structs and lists.
  static std::string wire_value(Type type, const std::string& value) {
    return fmt::format("{}({})",
                       type.isText()   ? "as_text"
                       : type.isData() ? "as_data"
                       : type.isEnum() ? "write"
                                       : "",
                       value);
  }

  static std::string plain_value(Type type, const std::string& value) {
    const bool converts = type.isText() || type.isData() || type.isEnum() || type.isStruct();
    return fmt::format("{}({})", converts ? "read" : "", value);
  }

  std::string write_field(Field field, const std::string& value) const {
    const std::string name = capitalized(field.getName().cStr());
    if (field.isGroup() || field.getSlot().getType().isStruct())
      return fmt::format("write(to.init{}(), {});", name, value);
    if (annotation(field, "id")) return fmt::format("to.set{}(static_cast<uint64_t>({}));", name, value);
    const Type type = field.getSlot().getType();
    if (!type.isList()) return fmt::format("to.set{}({});", name, wire_value(type, value));
    const Type element = type.getList().getElementType();
    return fmt::format(
        "{{ auto list = to.init{}({}.size()); for (unsigned i = 0; i < list.size(); ++i) {}; }}", name, value,
        element.isStruct() ? fmt::format("write(list[i], {}[i])", value)
                           : fmt::format("list.set(i, {})", wire_value(element, value + "[i]")));
  }

  std::string read_field(Field field, const std::string& target) const {
    const std::string value = fmt::format("from.get{}()", capitalized(field.getName().cStr()));
    if (field.isGroup()) return fmt::format("{} = read({});", target, value);
    if (annotation(field, "id")) return fmt::format("{0} = decltype({0}){{{1}}};", target, value);
    const Type type = field.getSlot().getType();
    if (!type.isList()) return fmt::format("{} = {};", target, plain_value(type, value));
    return fmt::format(
        "{{ auto list = {}; auto& items = {}; items.reserve(list.size()); "
        "for (auto item : list) items.push_back({}); }}",
        value, target, plain_value(type.getList().getElementType(), "item"));
  }

  // Returns the two functions' declarations.
  std::string add_root(Node node) {
    const std::string encode = fmt::format("std::string encode(const {}& from)", own_name(node));
    const std::string decode =
        fmt::format("bool decode_into(std::string_view bytes, {}& to)", own_name(node));
    roots_ += fmt::format(
        "namespace {0} {{\n"
        "{1} {{ capnp::MallocMessageBuilder message; wire::write(message.initRoot<{3}>(), from); "
        "return wire::bytes_of(message); }}\n"
        "{2} {{ return wire::read_message(bytes, [&](capnp::MessageReader& message) {{ "
        "to = wire::read(message.getRoot<{3}>()); }}); }}\n}}\n",
        scope_, encode, decode, wire_name(node));
    return fmt::format("{};\n{};\n", encode, decode);
  }

  std::map<uint64_t, Node> nodes_;
  std::string scope_;          // The namespace of the header in hand.
  std::set<std::string> ids_;  // The id types that it uses.
  std::string codec_declarations_;
  std::string codecs_;
  std::string roots_;
};

}  // namespace

int main() try {
  capnp::StreamFdMessageReader request(0, {.traversalLimitInWords = uint64_t{1} << 40});
  const Generator generator(request.getRoot<capnp::schema::CodeGeneratorRequest>());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
