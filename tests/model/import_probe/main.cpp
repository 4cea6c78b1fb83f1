// import_probe MODEL SOURCE SCRATCH QKV_LAYOUT MAX_BYTES prints a line of JSON for each adapter in SOURCE.
// It exits with 1 for an InputError, 3 if the limit was passed, and 4 if SCRATCH cannot be written.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>

#include "adapter/import/import.h"

namespace {

using namespace lorafleet;
using namespace lorafleet::model;

std::string json_of(const LoraMatrices& lora, float scale) {
  return fmt::format(R"({{"rank": {}, "scale": {}, "a": {}, "b": {}}})", lora.a.rows, scale, lora.a.floats(),
                     lora.b.floats());
}

void print(const ModelSpec& spec, const ImportedAdapter& imported) {
  const MappedAdapter mapped(imported);
  const Adapter adapter = read_adapter(spec, mapped.files(), {});
  std::vector<std::string> loras;
  std::vector<std::string> magnitudes;
  loras.reserve(adapter.targets.size() + 1);
  for (size_t i = 0; i < adapter.targets.size(); ++i) {
    const LoraTarget& target = adapter.targets[i];
    loras.push_back(fmt::format(R"("{}.{}": {})", target.layer, place_of(target.module),
                                json_of(adapter.matrices[i], target.scale)));
  }
  if (adapter.tokens.lora)
    loras.push_back(R"("tokens": )" + json_of(*adapter.tokens.lora, adapter.tokens.scale));
  for (const ModuleChange& change : adapter.modules) {
    if (change.magnitude) magnitudes.push_back(fmt::format("{}", change.magnitude->floats()));
  }
  fmt::print(R"({{"key": {:?}, "digest": "{}", "warnings": {}, "loras": {{{}}}, "magnitudes": [{}]}}{})",
             imported.key, digest_of(mapped.files()), adapter.warnings, fmt::join(loras, ", "),
             fmt::join(magnitudes, ", "), '\n');
}

int report(const std::exception& error, int status) {
  std::fputs(error.what(), stderr);
  return status;
}

}  // namespace

int main(int argc,
         char** argv) {  // NOLINT(bugprone-exception-escape): any other exception should fail the test.
  invariant(argc == 6, "there are five arguments");
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files stands in for a full disk.
  try {
    const ModelSpec spec = read_spec(argv[1]);
    const ImportOptions options{
        .qkv_layout = parse_qkv_layout(argv[4]), .max_bytes = std::stoull(argv[5]), .scratch = argv[3]};
    for (const ImportedAdapter& imported : import_adapters(argv[2], options)) print(spec, imported);
    return 0;
  } catch (const AdapterTooLargeError& error) {
    return report(error, 3);
  } catch (const InputError& error) {
    return report(error, 1);
  } catch (const std::filesystem::filesystem_error& error) {
    return report(error, 4);
  }
}
