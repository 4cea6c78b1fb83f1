// Reads the process's figures from the kernel.
#include "monitoring/process.h"

#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>

namespace lorafleet::monitoring {

void add_process(Exposition& out) {
  out.counter("process_cpu_seconds_total", "User and system CPU time.",
              static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  if (int64_t mapped = 0, resident = 0; std::ifstream("/proc/self/statm") >> mapped >> resident)
    out.gauge("process_resident_memory_bytes", "Resident memory.", resident * sysconf(_SC_PAGESIZE));

  int open_files = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator file("/proc/self/fd", error), end; file != end;
       file.increment(error))
    ++open_files;
  if (!error) out.gauge("process_open_fds", "Open files and sockets.", open_files);
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0)
    out.gauge("process_max_fds", "The limit on open files and sockets.", limit.rlim_cur);
}

}  // namespace lorafleet::monitoring
