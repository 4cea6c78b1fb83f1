pkg_check_modules(CODECS REQUIRED IMPORTED_TARGET libexif libturbojpeg>=2.1 libwebp libwebpdemux spng)

lorafleet_folder(images PUBLIC lorafleet_base PRIVATE PkgConfig::CODECS)

# The flag lets the compiler vectorize its loops.
set_source_files_properties(resize.cpp PROPERTIES COMPILE_OPTIONS -O3)
