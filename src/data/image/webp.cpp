#include <webp/demux.h>

#include <cstring>

#include "base/error.h"
#include "data/image/codecs.h"

namespace planish {

// The decoder of animations reads still images too, and gives an animation's first frame.
Decoded decode_webp(std::string_view bytes) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const auto require = [](bool succeeded) {
    if (!succeeded) fail("the file is damaged or cut short");
  };
  int width = 0;
  int height = 0;
  require(WebPGetInfo(data.bytes, data.size, &width, &height) != 0);
  Decoded decoded{Image({height, width})};

  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  require(decoder && WebPAnimDecoderGetInfo(decoder.get(), &canvas) != 0 &&
          Extent{canvas.canvas_height, canvas.canvas_width} == decoded.image.extent() &&
          WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) != 0);
  std::memcpy(decoded.image.row(0), rgba, decoded.image.pixels().size_bytes());

  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    decoded.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return decoded;
}

}  // namespace planish
