#include "input_stream.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <limits>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "core/files.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

class PlainInput final : public InputStream {
 public:
  explicit PlainInput(std::unique_ptr<File> file) : file_(std::move(file)) {}

  std::int64_t read(std::span<std::byte> into) override {
    const std::int64_t count = file_->read(offset_, into);
    offset_ += count;
    return count;
  }

  [[nodiscard]] std::optional<std::int64_t> size() const override { return file_->size(); }

 private:
  std::unique_ptr<File> file_;
  std::int64_t offset_ = 0;
};

/// Like gzip itself, this joins members (as `cat` and bgzip make) and skips zeros after one.
/// zlib's gzread would also ignore any other bytes there.
class GzipInput final : public InputStream {
 public:
  GzipInput(std::unique_ptr<File> file, const Path& path)
      : packed_(std::move(file)), name_(quote(path.string())) {
    constexpr int kGzipOnly = MAX_WBITS + 16;
    if (inflateInit2(&stream_, kGzipOnly) != Z_OK) throw std::bad_alloc{};
  }
  GzipInput(const GzipInput&) = delete;
  GzipInput& operator=(const GzipInput&) = delete;
  ~GzipInput() override { inflateEnd(&stream_); }

  std::int64_t read(std::span<std::byte> into) override {
    std::size_t done = 0;
    while (done < into.size() && (in_member_ || start_member())) {
      done += inflate_some(into.subspan(done));
    }
    return static_cast<std::int64_t>(done);
  }

  [[nodiscard]] std::optional<std::int64_t> size() const override { return std::nullopt; }

 private:
  /// Returns false at the end of the file.
  bool refill() {
    if (stream_.avail_in == 0) {
      stream_.next_in = buffer_.data();
      stream_.avail_in =
          static_cast<uInt>(packed_.read(std::as_writable_bytes(std::span{buffer_})));
    }
    return stream_.avail_in > 0;
  }

  bool start_member() {
    while (refill() && *stream_.next_in == 0) {
      ++stream_.next_in;
      --stream_.avail_in;
    }
    if (stream_.avail_in == 0) return false;
    if (*stream_.next_in != 0x1F) fail("has trailing bytes after its gzip data");
    inflateReset(&stream_);
    in_member_ = true;
    return true;
  }

  std::size_t inflate_some(std::span<std::byte> into) {
    const std::size_t room = std::min<std::size_t>(into.size(), std::numeric_limits<uInt>::max());
    refill();
    stream_.next_out = reinterpret_cast<Bytef*>(into.data());
    stream_.avail_out = static_cast<uInt>(room);
    const int outcome = inflate(&stream_, Z_NO_FLUSH);
    if (outcome == Z_MEM_ERROR) throw std::bad_alloc{};
    // With room for output, only a lack of input stops progress.
    if (outcome == Z_BUF_ERROR) fail("is cut short: its gzip data ends early");
    if (outcome != Z_OK && outcome != Z_STREAM_END) {
      fail(fmt::format("has corrupt gzip data ({})",
                       stream_.msg != nullptr ? stream_.msg : zError(outcome)));
    }
    in_member_ = outcome != Z_STREAM_END;
    return room - stream_.avail_out;
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw Error(fmt::format("{} {}. Copy or download it again.", name_, cause));
  }

  PlainInput packed_;
  std::string name_;
  std::vector<Bytef> buffer_ = std::vector<Bytef>(std::size_t{1} << 17U);
  z_stream stream_{};
  bool in_member_ = false;
};

}  // namespace

std::unique_ptr<InputStream> open_stream(const Path& path) {
  auto file = file_system().open(path, OpenMode::read);
  if (read_text(*file, 0, 2) == "\x1F\x8B") {
    return std::make_unique<GzipInput>(std::move(file), path);
  }
  return std::make_unique<PlainInput>(std::move(file));
}

}  // namespace baton::detail
