find_package(hwy REQUIRED)

add_library(lorafleet_bench STATIC ceilings.cpp linears.cpp options.cpp stand.cpp work.cpp)
unite(lorafleet_bench)
target_link_libraries(lorafleet_bench PUBLIC lorafleet_decoder PRIVATE hwy::hwy)
target_compile_definitions(lorafleet_bench PRIVATE $<$<BOOL:${LORAFLEET_CUDA}>:LORAFLEET_CUDA>
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

# Each checks its output before it times anything, so a run at toy size is a test.
foreach(rung kernel layer step)
  add_executable(bench_${rung} ${rung}.cpp)
  target_link_libraries(bench_${rung} PRIVATE lorafleet_bench)
  add_test(NAME bench_${rung} COMMAND bench_${rung} --shapes toy --samples 1 --context 20 5x1,3,35@16,0,5)
endforeach()
add_test(NAME bench_layer_fp8
         COMMAND bench_layer --shapes toy --quantization fp8 --samples 1 --context 20 5x1,3,35@16,0,5)
add_test(NAME bench_step_int4_experts
         COMMAND bench_step --shapes toy-experts --quantization int4 --samples 1 --context 20 5x1,3,35@16,0,5)

add_executable(bench_scheduler scheduler.cpp)
target_link_libraries(bench_scheduler PRIVATE lorafleet_scheduler)
add_test(NAME bench_scheduler COMMAND bench_scheduler --replicas 8 --adapters 1000 --steps 2000)
