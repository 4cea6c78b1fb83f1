// Defaults by device, and the sizing of the pool.
#include "worker/engine/memory_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "model/quantization/footprint.h"
#include "model/quantization/scheme.h"
#include "model/training.h"
#include "worker/model/decoder.h"

namespace lorafleet::worker {
namespace {

using config::Device;
using config::DTypeChoice;

// On the CPU a longer step would hold up the decodes that share it for too long.
constexpr int kCpuStepRows = 512;
constexpr int kGpuStepRows = 8192;
// On a smaller GPU, the scratch space for so many rows would take much of the pool.
constexpr uint64_t kLargeGpuBytes = 40'000'000'000;
constexpr int kSmallGpuStepRows = 2048;
// A full step fits its scratch space up to a mean LoRA rank of 64; above that, steps get shorter.
constexpr int kMeanGroupsPerRow = 8;
// However short steps are, one row may have a rank of 16,384.
constexpr int kLeastRowGroups = 2048;
constexpr int kLeastLogitRows = 64;
constexpr int kCpuCheapRows = 8;
constexpr int kGpuCheapRows = 64;
constexpr uint64_t kCpuPoolBytes = uint64_t{2} << 30;

DType choose_dtype(DTypeChoice asked, DType stored, Device device) {
  switch (asked) {
    case DTypeChoice::kFloat32:
      return DType::kFloat32;
    case DTypeChoice::kBfloat16:
      return DType::kBfloat16;
    case DTypeChoice::kFloat16:
      return DType::kFloat16;
    case DTypeChoice::kAuto:
      break;
  }
  if (device == Device::kCpu) return stored == DType::kBfloat16 ? stored : DType::kFloat32;
  return stored == DType::kFloat16 ? stored : DType::kBfloat16;
}

// The CPU's memory is shared with everything else on the host, so by default the pool takes a modest part.
uint64_t default_cpu_pool(const kernels::BackendSetup& setup, uint64_t left) {
  const uint64_t one_context =
      (setup.table_pages() + 1) * setup.pages.page_bytes() * setup.pages.cache_groups;
  return std::min(left / 2, std::max(kCpuPoolBytes, 2 * one_context));
}

int node_ranks(const config::WorkerSettings& settings) { return settings.tp / settings.nodes; }

bool has_whole_experts(const model::ModelSpec& spec, const config::WorkerSettings& settings) {
  return settings.expert_parallel && settings.tp > 1 && spec.experts.count > 0;
}

struct OffloadedBytes {
  uint64_t on_host = 0;
  uint64_t buffers = 0;  // On the device. The layers take turns in two.
};

OffloadedBytes offloaded_bytes(const kernels::BackendSetup& setup) {
  uint64_t all = 0;
  std::array<uint64_t, 2> buffers = {};
  for (size_t place = 0; place < setup.offloaded_layers.size(); ++place) {
    const uint64_t bytes = offloadable_bytes(setup.spec, setup.offloaded_layers[place], setup.pages.dtype);
    all += bytes;
    buffers[place % 2] = std::max(buffers[place % 2], bytes);
  }
  return {all, buffers[0] + buffers[1]};
}

std::string describe_offload(const kernels::BackendSetup& setup) {
  if (setup.offloaded_layers.empty()) return "";
  const auto [on_host, buffers] = offloaded_bytes(setup);
  return fmt::format(
      "offloaded   {} more in host memory: {} of {} layers, which pass through {} of the above\n",
      format_bytes(on_host), setup.offloaded_layers.size(), setup.spec.layer_count(), format_bytes(buffers));
}

int default_step_rows(const config::WorkerSettings& settings, Device device) {
  if (device == Device::kCpu) return kCpuStepRows;
  return kernels::smallest_gpu_bytes(node_ranks(settings)) < kLargeGpuBytes ? kSmallGpuStepRows
                                                                            : kGpuStepRows;
}

// As in vLLM, the utilization bounds this worker's share, whatever else runs on the GPU.
uint64_t default_gpu_pool(const config::WorkerSettings& settings, kernels::DeviceMemory memory,
                          uint64_t weights) {
  const auto share =
      static_cast<uint64_t>(settings.gpu_memory_utilization * static_cast<double>(memory.total_bytes));
  return std::min(memory.free_bytes - weights, share - std::min(share, memory.own_bytes + weights));
}

std::string describe_slice(const model::ModelSpec& spec, const kernels::BackendSetup& setup) {
  const model::ModelSpec& own = setup.spec;
  const int copies = own.kv_heads * setup.tp_rank.count / spec.kv_heads;
  std::string text = fmt::format("{} of {} heads, ", own.heads, spec.heads);
  text += spec.latent.used() ? "the whole KV latent"
                             : fmt::format("{} of {} KV heads", own.kv_heads, spec.kv_heads);
  if (copies > 1) text += fmt::format(" ({}on {} ranks)", spec.latent.used() ? "" : "each ", copies);
  if (spec.has_mlp()) text += fmt::format(", {} of {} MLP features", own.intermediate, spec.intermediate);
  if (setup.tp_rank.whole_experts)
    text += fmt::format(", {} of {} experts", own.experts.held().size, spec.experts.count);
  if (spec.experts.count > 0 && !setup.tp_rank.whole_experts)
    text += fmt::format(", {} of {} features of every expert", own.experts.intermediate,
                        spec.experts.intermediate);
  return text + fmt::format(", {} of {} tokens", setup.rank_vocab(), spec.vocab);
}

std::string describe_ranks(const model::ModelSpec& spec, const kernels::BackendSetup& setup,
                           const config::WorkerSettings& settings) {
  if (!setup.parallel()) return "";
  return fmt::format(
      "ranks       {}{}, with {} adapters; all below but the host cache is for one rank\nslice       {}\n",
      settings.tp,
      settings.nodes == 1 ? ""
                          : fmt::format(", {} on each of {} nodes", node_ranks(settings), settings.nodes),
      settings.fully_sharded ? "fully sharded" : "plain", describe_slice(spec, setup));
}

std::string describe_layers(const model::ModelSpec& spec) {
  std::string text;
  if (const model::Experts& experts = spec.experts; experts.count > 0) {
    text += fmt::format("experts     {} in each of {} layers, {} for a token{}\n", experts.count,
                        std::ranges::count_if(spec.layers, &model::LayerSpec::has_experts), experts.active,
                        experts.shared_intermediate > 0 ? ", and a shared one" : "");
  }
  if (spec.delta.used()) {
    text += fmt::format("attention   gated delta nets in {} of {} layers\n",
                        std::ranges::count(spec.layers, model::Mixer::kDeltaNet, &model::LayerSpec::mixer),
                        spec.layer_count());
  }
  if (spec.vision) text += "inputs      text and images; the tower takes its memory before the pool does\n";
  if (spec.multimodal && !spec.vision) text += fmt::format("inputs      text only: {}\n", spec.why_no_images);
  if (spec.latent.used())
    text += fmt::format("attention   latent: a token's KV is {} numbers a layer\n", spec.kv_elements());
  return text;
}

}  // namespace

void check_split(const model::ModelSpec& spec, const config::WorkerSettings& settings) {
  if (settings.tp % settings.nodes != 0) {
    throw InputError(
        fmt::format("--tp {} does not divide over --nodes {}; it counts the ranks of all nodes together",
                    settings.tp, settings.nodes));
  }
  if (settings.node_rank >= settings.nodes) {
    throw InputError(
        fmt::format("--node-rank {} must be below --nodes {}", settings.node_rank, settings.nodes));
  }
  check_divides(spec, settings.tp);
  if (has_whole_experts(spec, settings) && spec.experts.count < settings.tp)
    throw InputError(fmt::format("--enable-expert-parallel cannot share {} experts among {} ranks",
                                 spec.experts.count, settings.tp));
  check_groups(spec, settings.tp, has_whole_experts(spec, settings));
}

Device choose_device(Device asked) {
  if (asked != Device::kAuto) return asked;
  return kernels::cuda_device_count() > 0 ? Device::kCuda : Device::kCpu;
}

// Each row reads experts of its own, so with those a further row costs memory time too.
int cheap_rows(const model::ModelSpec& spec, Device device) {
  return (device == Device::kCpu ? kCpuCheapRows : kGpuCheapRows) / (spec.experts.count > 0 ? 4 : 1);
}

kernels::BackendSetup choose_setup(const model::ModelSpec& spec, const config::RoleSettings& role,
                                   const config::WorkerSettings& settings, Device device, int place) {
  const model::TpRank tp_rank = {settings.node_rank * node_ranks(settings) + place, settings.tp,
                                 settings.fully_sharded, has_whole_experts(spec, settings)};
  if (settings.offload_bytes > 0 && device == Device::kCpu)
    throw InputError(
        "--cpu-offload-gb is for a GPU; on the CPU all weights are in host memory, so leave it out");
  const DType dtype = choose_dtype(settings.dtype, spec.stored_dtype, device);
  const int rows = settings.max_step_rows ? *settings.max_step_rows : default_step_rows(settings, device);
  const model::PageLayout pages = page_layout(
      spec, dtype, settings.tp, settings.page_tokens,
      settings.kv_cache_dtype == config::KvChoice::kFp8 ? model::KvType::kFp8 : model::KvType::kModel);
  const kernels::StepLimits limits{
      .max_rows = rows,
      .max_logit_rows = std::min(rows, std::max(settings.max_running_requests, kLeastLogitRows)),
      .max_slots = settings.max_running_requests + model::kTrainingSlots,
      .max_model_len = context_length(spec, role.max_model_len),
      .max_row_groups = std::max(rows * kMeanGroupsPerRow, kLeastRowGroups)};
  return {.spec = rank_spec(spec, tp_rank),
          .pages = pages,
          .limits = limits,
          .threads = std::max(1, settings.threads.value_or(1) / node_ranks(settings)),
          .max_extra_vocab = role.max_extra_vocab,
          .tp_rank = tp_rank,
          .gpu = place,
          .cuda = {.graphs = settings.cuda_graphs,
                   .early_starts = settings.cuda_early_starts,
                   .side_stream = settings.cuda_side_stream},
          .quantize_activations = settings.quantize_activations,
          .offloaded_layers = layers_to_offload(rank_spec(spec, tp_rank), dtype, settings.offload_bytes)};
}

std::unique_ptr<kernels::Backend> make_backend(const kernels::BackendSetup& setup, Device device) {
  return device == Device::kCuda ? make_cuda_backend(setup) : make_cpu_backend(setup);
}

kernels::DeviceMemory rank_memory(const kernels::Backend& backend, const config::WorkerSettings& settings,
                                  Device device) {
  const kernels::DeviceMemory memory = backend.memory();
  const int sharing = device == Device::kCpu ? node_ranks(settings) : 1;
  return {.total_bytes = memory.total_bytes / sharing,
          .free_bytes = memory.free_bytes / sharing,
          .own_bytes = memory.own_bytes};
}

uint64_t weight_bytes(const kernels::BackendSetup& setup) {
  model::ModelSpec own = setup.spec;
  own.vocab = setup.rank_vocab();
  const auto [on_host, buffers] = offloaded_bytes(setup);
  return model_bytes(own, setup.weight_dtype()) - on_host + buffers;
}

int plan_pool_pages(const kernels::BackendSetup& setup, const config::WorkerSettings& settings, Device device,
                    kernels::DeviceMemory memory) {
  const uint64_t weights = weight_bytes(setup);
  if (weights >= memory.free_bytes) {
    throw InputError(
        fmt::format("the model is too large for the memory: its weights take {} in {}{}{}, and {} is free; "
                    "try --quantization{}",
                    format_bytes(weights), name_of(setup.weight_dtype()), describe_quantization(setup.spec),
                    setup.parallel() ? " on each rank" : "", format_bytes(memory.free_bytes),
                    device == Device::kCuda ? ", --tp or --cpu-offload-gb" : ""));
  }
  const uint64_t left = memory.free_bytes - weights;
  const uint64_t pool = settings.pool_bytes.value_or(
      device == Device::kCpu ? default_cpu_pool(setup, left) : default_gpu_pool(settings, memory, weights));
  if (pool > left) {
    throw InputError(fmt::format("--pool-memory {} is too large: beside {} of weights, {} of memory is free",
                                 format_bytes(pool), format_bytes(weights), format_bytes(left)));
  }
  const uint64_t pages = pool / setup.pages.page_bytes();
  if (pages == 0) {
    throw InputError(fmt::format(
        "a pool of {} holds no page of {}; beside {} of weights, {} of memory is free. Raise {}",
        format_bytes(pool), format_bytes(setup.pages.page_bytes()), format_bytes(weights), format_bytes(left),
        settings.pool_bytes || device == Device::kCpu ? "--pool-memory" : "--gpu-memory-utilization"));
  }
  return static_cast<int>(std::min<uint64_t>(pages, std::numeric_limits<int>::max()));
}

std::string describe_plan(const model::ModelSpec& spec, const config::RoleSettings& role,
                          const config::WorkerSettings& settings) {
  const Device device = choose_device(settings.device);
  const kernels::BackendSetup setup = choose_setup(spec, role, settings, device);
  const std::unique_ptr<kernels::Backend> backend = make_backend(setup, device);
  const Decoder without_weights(*backend, setup.spec, Weights{});  // It takes the activations' memory.
  const kernels::DeviceMemory memory = rank_memory(*backend, settings, device);
  const int pages = plan_pool_pages(setup, settings, device, memory);
  return fmt::format(
      "{}{}device      {}, {} free of {}\nstep        up to {} rows\nweights     {} in {}{}\n{}pool        "
      "{}\nhost cache  up to {}\n",
      describe_ranks(spec, setup, settings),
      device == Device::kCuda ? fmt::format("gpus        {} visible\n", kernels::cuda_device_count()) : "",
      backend->device_name(), format_bytes(memory.free_bytes), format_bytes(memory.total_bytes),
      setup.limits.max_rows, format_bytes(weight_bytes(setup)), name_of(setup.weight_dtype()),
      describe_quantization(spec) +
          (setup.weight_dtype() == setup.pages.dtype ? "" : ", computed in float32"),
      describe_offload(setup) + describe_layers(spec), describe_pool(setup.pages, pages),
      format_bytes(settings.host_cache_bytes));
}

std::string describe_quantization(const model::ModelSpec& spec) {
  const model::Quantization& quantization = spec.quantization;
  if (quantization.description.empty()) return "";
  return fmt::format(" (linear layers: {}{})", quantization.at_load ? "rounded to " : "",
                     quantization.description);
}

std::string describe_pool(const model::PageLayout& layout, int pages) {
  const int kv_groups = layout.kv_groups();
  const std::string state =
      layout.state_pages == 0 ? "" : fmt::format("; a request's state takes {} pages", layout.state_pages);
  return fmt::format("{}: {} pages of {}, each {} tokens of {}KV{} or {} adapter tiles{}",
                     format_bytes(pages * layout.page_bytes()), pages, format_bytes(layout.page_bytes()),
                     layout.page_tokens, layout.kv_type == model::KvType::kFp8 ? "FP8 " : "",
                     kv_groups > 1 ? fmt::format(" for one of {} cache groups", kv_groups) : "",
                     layout.tiles_per_page, state);
}

}  // namespace lorafleet::worker
