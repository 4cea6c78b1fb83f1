// libjpeg-turbo, libspng and libwebp.
#include "images/codecs.h"

#include <fmt/format.h>
#include <spng.h>
#include <turbojpeg.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "base/error.h"

namespace lorafleet::images {
namespace {

constexpr size_t kRgbaBytes = 4;

const uint8_t* bytes_in(std::string_view file) { return reinterpret_cast<const uint8_t*>(file.data()); }

[[noreturn]] void refuse_file(std::string_view format, std::string_view fault = "is cut short or damaged") {
  throw InputError(fmt::format("the {} file {}", format, fault));
}

// ---- JPEG

using JpegReader = std::unique_ptr<void, int (*)(tjhandle)>;

// Warnings, such as of stray bytes between segments, are common in files that viewers show.
bool has_failed(const JpegReader& reader, int status) {
  return status != 0 && tjGetErrorCode(reader.get()) == TJERR_FATAL;
}

// Returns whether the file holds inks, and not light.
bool read_jpeg_size(const JpegReader& reader, std::string_view file, Size& size) {
  int sampling = 0;
  int colours = 0;
  // It reports an unusual sampling of colours as an error, though it has the size and can decode the file.
  tjDecompressHeader3(reader.get(), bytes_in(file), file.size(), &size.width, &size.height, &sampling,
                      &colours);
  if (size.width < 1 || size.height < 1) refuse_file("JPEG");
  return colours == TJCS_CMYK || colours == TJCS_YCCK;
}

Header jpeg_header(std::string_view file) {
  constexpr uint8_t kScan = 0xDA;
  constexpr uint8_t kExifSegment = 0xE1;
  Header header;
  read_jpeg_size(JpegReader(tjInitDecompress(), tjDestroy), file, header.size);
  // A segment may hold a thumbnail with an end mark of its own, so the search starts at the first scan.
  size_t at = 2;
  while ((at = file.find_first_not_of('\xFF', file.find('\xFF', at))) < file.size() - 2 &&
         bytes_in(file)[at] != kScan) {
    const size_t length = bytes_in(file)[at + 1] * 256 + bytes_in(file)[at + 2];
    const std::string_view content = file.substr(at + 1, length).substr(std::min<size_t>(length, 2));
    if (bytes_in(file)[at] == kExifSegment && content.starts_with("Exif")) header.exif = content;
    at += 1 + length;
  }
  if (file.find("\xFF\xD9", at) == file.npos) refuse_file("JPEG");
  return header;
}

void fill_from_jpeg(std::string_view file, Size size, Rgba& to) {
  const JpegReader reader(tjInitDecompress(), tjDestroy);
  const bool has_inks = read_jpeg_size(reader, file, size);
  if (has_failed(reader, tjDecompress2(reader.get(), bytes_in(file), file.size(), to.data(), size.width, 0,
                                       size.height, has_inks ? TJPF_CMYK : TJPF_RGBA, TJFLAG_LIMITSCANS)))
    refuse_file("JPEG");
  // Files store each ink inverted.
  for (size_t at = 0; has_inks && at < to.size(); at += kRgbaBytes) {
    for (size_t i = at; i < at + kChannels; ++i) to[i] = (to[i] * to[at + kChannels] + 127) / 255;
    to[at + kChannels] = 255;
  }
}

// ---- PNG

std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> png_reader(std::string_view file) {
  constexpr size_t kMostChunkBytes = size_t{32} << 20;
  std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> reader(spng_ctx_new(0), spng_ctx_free);
  spng_set_chunk_limits(reader.get(), kMostChunkBytes, kMostChunkBytes);
  spng_set_png_buffer(reader.get(), file.data(), file.size());
  return reader;
}

Header png_header(std::string_view file) {
  const auto reader = png_reader(file);
  spng_ihdr stated = {};
  if (spng_get_ihdr(reader.get(), &stated) != 0 || file.rfind("IEND\xAE\x42\x60\x82") == file.npos)
    refuse_file("PNG");
  Header header{{static_cast<int>(stated.width), static_cast<int>(stated.height)}};
  if (spng_exif exif = {}; spng_get_exif(reader.get(), &exif) == 0)
    header.exif.assign(exif.data, exif.length);
  return header;
}

void fill_from_png(std::string_view file, Size /*size*/, Rgba& to) {
  if (spng_decode_image(png_reader(file).get(), to.data(), to.size(), SPNG_FMT_RGBA8, SPNG_DECODE_TRNS) != 0)
    refuse_file("PNG");
}

// ---- WebP

Header webp_header(std::string_view file) {
  const WebPData data = {bytes_in(file), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> reader(WebPDemux(&data), WebPDemuxDelete);
  if (!reader) refuse_file("WebP");
  if ((WebPDemuxGetI(reader.get(), WEBP_FF_FORMAT_FLAGS) & ANIMATION_FLAG) != 0)
    refuse_file("WebP", "is an animation; send one of its frames");
  Header header{{static_cast<int>(WebPDemuxGetI(reader.get(), WEBP_FF_CANVAS_WIDTH)),
                 static_cast<int>(WebPDemuxGetI(reader.get(), WEBP_FF_CANVAS_HEIGHT))}};
  if (WebPChunkIterator exif = {}; WebPDemuxGetChunk(reader.get(), "EXIF", 1, &exif) != 0)
    header.exif.assign(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
  return header;
}

void fill_from_webp(std::string_view file, Size size, Rgba& to) {
  const int stride = size.width * static_cast<int>(kRgbaBytes);
  if (WebPDecodeRGBAInto(bytes_in(file), file.size(), to.data(), to.size(), stride) == nullptr)
    refuse_file("WebP");
}

}  // namespace

const Codec& codec_of(std::string_view file) {
  static constexpr Codec kJpeg = {jpeg_header, fill_from_jpeg};
  static constexpr Codec kPng = {png_header, fill_from_png};
  static constexpr Codec kWebp = {webp_header, fill_from_webp};
  if (file.starts_with("\xFF\xD8\xFF")) return kJpeg;
  if (file.starts_with("\x89PNG")) return kPng;
  if (file.starts_with("RIFF") && file.find("WEBP") == 8) return kWebp;
  throw InputError("the file is not a JPEG, PNG or WebP image");
}

}  // namespace lorafleet::images
