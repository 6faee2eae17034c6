#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// As much of the wire format of protocol buffers as event files need. The libraries for it are
// either large or missing on clusters.
namespace baton::detail::tensorboard {

using ProtoField = std::uint32_t;

/// Appends a message's fields to a string, which must outlive it.
class ProtoWriter {
 public:
  explicit ProtoWriter(std::string& out) : out_{&out} {}
  /// A message in a field of `parent`, to which nothing may be added until this one is closed.
  ProtoWriter(ProtoWriter& parent, ProtoField field);
  ProtoWriter(const ProtoWriter&) = delete;
  ProtoWriter& operator=(const ProtoWriter&) = delete;
  ~ProtoWriter() { close(); }

  /// For int32, int64, uint32, bool and enum fields.
  void add_integer(ProtoField field, std::int64_t number);
  void add_float(ProtoField field, float number);
  void add_double(ProtoField field, double number);
  /// For string and bytes fields.
  void add_bytes(ProtoField field, std::string_view bytes);

  /// Writes an inner message's length. One with no fields is left out.
  void close();

 private:
  std::string* out_;
  std::size_t field_start_ = 0;
  std::size_t content_start_ = 0;  ///< Zero unless this is an inner message, and open.
};

/// Takes fields off the front of a message. If the next one is another field, has another type or
/// is cut short, a call takes nothing.
class ProtoReader {
 public:
  explicit ProtoReader(std::string_view message) : rest_{message} {}

  [[nodiscard]] std::optional<std::int64_t> take_integer(ProtoField field);
  [[nodiscard]] std::optional<double> take_double(ProtoField field);
  /// For string, bytes and message fields.
  [[nodiscard]] std::optional<std::string_view> take_bytes(ProtoField field);
  [[nodiscard]] bool at_end() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

}  // namespace baton::detail::tensorboard
