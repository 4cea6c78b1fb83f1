// The commands that run one role each, until `shutdown` says to stop.
#pragma once

#include "cli/shutdown.h"
#include "cli/startup_report.h"
#include "config/settings.h"

namespace lorafleet::cli {

void run_gateway(const config::Settings& settings, Shutdown& shutdown);
void run_scheduler(const config::Settings& settings, Shutdown& shutdown);
void run_worker(const config::Settings& settings, Shutdown& shutdown, const StatusReporter& status);
void print_memory_plan(const config::Settings& settings);  // For --dry-run.

// What `gateway` and `serve` both do, before and after the gateway starts.
void require_link_keys(const config::Settings& settings);
void require_gateway_ports(const config::Settings& settings);
void require_api_keys(const config::Settings& settings);  // If the gateway listens beyond loopback.
void announce_gateway(const config::Settings& settings, int port);

}  // namespace lorafleet::cli
