// Runs a fuzz target on the files named, where there is no libFuzzer.
#include <cstdio>
#include <fstream>
#include <iterator>

#include "tests/fuzz/input.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): any exception is a finding.
  for (int i = 1; i < argc; ++i) {
    std::ifstream file(argv[i], std::ios::binary);
    lorafleet::invariant(file.is_open(), "each argument is a file");
    const std::vector<uint8_t> input(std::istreambuf_iterator<char>(file), {});
    std::printf("replaying %s\n", argv[i]);
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  return 0;
}
