# The library `xgrammar`, built from the C++ sources in its PyPI source package.
set(LORAFLEET_XGRAMMAR_DIR "" CACHE PATH "xgrammar's unpacked source package; pip fetches it if this is empty")

# text/constraints/ knows which keywords this version enforces, and mends three of its faults: check that on an upgrade.
set(xgrammar_version 0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)

# pip asks a source package's build back end for its metadata, and would first install that back end and all
# that it needs. A stand-in answers with the metadata that the package holds, so none of its code runs.
function(fetch_xgrammar destination)
  set(work ${destination}.partial)
  file(REMOVE_RECURSE ${work})
  file(WRITE ${work}/wanted.txt "xgrammar==${xgrammar_version} --hash=sha256:${xgrammar_sha256}\n")
  file(WRITE ${work}/scikit_build_core/__init__.py "")
  file(WRITE ${work}/scikit_build_core/build.py [[
import os, shutil

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(f"{folder}/xgrammar.dist-info")
    shutil.copy("PKG-INFO", f"{folder}/xgrammar.dist-info/METADATA")
    return "xgrammar.dist-info"
]])
  message(NOTICE "Fetching xgrammar ${xgrammar_version} with pip, into ${destination}")
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${work} python3 -m pip download --quiet --disable-pip-version-check
            --no-deps --no-binary :all: --no-build-isolation --requirement wanted.txt
    WORKING_DIRECTORY ${work} RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "`python3 -m pip download` could not fetch xgrammar ${xgrammar_version}. Without pip or a "
                        "network, unpack xgrammar-${xgrammar_version}.tar.gz and pass -DLORAFLEET_XGRAMMAR_DIR=FOLDER.")
  endif()
  set(top xgrammar-${xgrammar_version})
  file(ARCHIVE_EXTRACT INPUT ${work}/${top}.tar.gz DESTINATION ${work}
       PATTERNS ${top}/LICENSE ${top}/NOTICE ${top}/cpp ${top}/include ${top}/3rdparty/picojson ${top}/3rdparty/dlpack)
  file(RENAME ${work}/${top} ${destination})
  file(REMOVE_RECURSE ${work})
endfunction()

if(LORAFLEET_XGRAMMAR_DIR)
  set(xgrammar_dir ${LORAFLEET_XGRAMMAR_DIR})
else()
  # Checkouts share the folder, so that ccache compiles it once.
  set(cache_home $ENV{XDG_CACHE_HOME})
  if(NOT cache_home)
    set(cache_home $ENV{HOME}/.cache)
  endif()
  set(xgrammar_dir ${cache_home}/lorafleet/xgrammar-${xgrammar_version})
  if(NOT EXISTS ${xgrammar_dir})
    file(LOCK ${xgrammar_dir}.lock GUARD FILE)
    if(NOT EXISTS ${xgrammar_dir})
      fetch_xgrammar(${xgrammar_dir})
    endif()
  endif()
endif()
if(NOT EXISTS ${xgrammar_dir}/include/xgrammar/xgrammar.h)
  message(FATAL_ERROR "${xgrammar_dir} does not hold xgrammar's sources: it has no include/xgrammar/xgrammar.h")
endif()

file(GLOB xgrammar_sources ${xgrammar_dir}/cpp/*.cc ${xgrammar_dir}/cpp/converter_ext/*.cc ${xgrammar_dir}/cpp/support/*.cc)
add_library(xgrammar STATIC ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# These define names that other sources define too.
file(GLOB xgrammar_alone ${xgrammar_dir}/cpp/converter_ext/minimax_m3.cc)
set_source_files_properties(${xgrammar_alone} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(xgrammar PRIVATE -w)
target_compile_definitions(xgrammar PUBLIC XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM
  PUBLIC ${xgrammar_dir}/include ${xgrammar_dir}/cpp ${xgrammar_dir}/3rdparty/dlpack/include ${xgrammar_dir}/3rdparty/picojson)
target_link_libraries(xgrammar PRIVATE Threads::Threads)
