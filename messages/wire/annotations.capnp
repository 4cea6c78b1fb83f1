# What generator.cpp needs to know besides a schema's own types.
#
# A struct becomes a C++ struct with its fields in snake_case, and one that is only a union becomes a std::variant.
# Text and Data become std::string, and a List a std::vector. Declare each type before the types that use it.
@0xb7e4c1d95a3f2086;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("lorafleet::wire");

annotation includes(file) :List(Text);    # The headers of the file's existing types.
annotation existing(struct, enum) :Text;  # This C++ type has the same members, so only a codec is generated.
annotation root(struct) :Void;            # It gets encode and decode_into.
annotation ordered(struct) :Void;         # It gets <=>, field by field.
annotation box(struct) :Void;             # In C++ it is its one field. That lets a number be optional.
annotation optional(field) :Void;         # A std::optional, for a field that is not a number.
annotation id(field) :Text;               # A UInt64 that is the enum class of this name.
