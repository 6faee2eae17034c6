#include "formats/array_file.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "core/text.hpp"

namespace baton::detail {
namespace {

struct MemoryLimit {
  std::int64_t bytes;
  std::string_view name;
};

MemoryLimit memory_limit() {
  MemoryLimit least{::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE), "this host's memory"};
  for (const auto& [resource, name] :
       {std::pair{RLIMIT_AS, "`ulimit -v`"}, std::pair{RLIMIT_DATA, "`ulimit -d`"}}) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) == 0 && std::cmp_less(limit.rlim_cur, least.bytes)) {
      least = {static_cast<std::int64_t>(limit.rlim_cur), name};
    }
  }
  return least;
}

}  // namespace

ArrayFile::ArrayFile(const Path& path)
    : ArrayFile(path, quote(path.string()), 0, open_stream(path)) {}

ArrayFile::ArrayFile(Path archive, std::string name, std::int64_t start,
                     std::unique_ptr<InputStream> input)
    : path_(std::move(archive)), name_(std::move(name)), start_(start), input_(std::move(input)) {}

std::string ArrayFile::read_header(std::int64_t count) {
  std::string bytes(static_cast<std::size_t>(count), '\0');
  if (input_->read(std::as_writable_bytes(std::span{bytes})) < count) {
    fail("is cut short: it ends inside its header. Copy or download it again.");
  }
  header_bytes_ += count;
  return bytes;
}

ArrayHeader ArrayFile::plain_header(ElementType type, const Dimensions& shape,
                                    bool is_big_endian) const {
  const std::string type_and_shape = describe(type, shape);
  if (!element_count(shape)) {
    fail(fmt::format("is damaged: no file could hold the {} in its header.", type_and_shape));
  }
  const Column column{kOnlyColumn, type, {shape.begin() + 1, shape.end()}};
  return {.size = shape.front(),
          .record_bytes = static_cast<std::int64_t>(column.sample_bytes()),
          .fields = {{{column, 0, is_big_endian}}},
          .type_and_shape = type_and_shape};
}

TablePtr ArrayFile::table(const ArrayHeader& header, const std::vector<std::string>& columns) {
  const bool is_in_place = input_->size().has_value();
  const std::int64_t start = is_in_place ? values_offset(header) : 0;
  std::vector<Field> fields = choose(header, columns);
  for (Field& field : fields) field.offset += start;
  if (!contents_) {
    contents_ = is_in_place ? std::make_shared<PooledFile>(path_) : bytes_in_memory(unpack(header));
  }
  if (header.is_fortran_order) return fortran_table(contents_, header.size, fields[0]);
  return strided_table(contents_, header.size, header.record_bytes, std::move(fields));
}

std::int64_t ArrayFile::values_offset(const ArrayHeader& header) const {
  check_length(header, input_->size().value() - header_bytes_);
  return start_ + header_bytes_;
}

void ArrayFile::fail(std::string_view cause) const {
  throw Error(fmt::format("{} {}", name_, cause));
}

std::vector<Field> ArrayFile::choose(const ArrayHeader& header,
                                     const std::vector<std::string>& columns) const {
  std::vector<std::string> names;
  names.reserve(header.fields.size());
  for (const RecordField& part : header.fields) names.push_back(part.field.column.name);

  std::vector<Field> chosen;
  for (const std::string& name : columns.empty() ? names : columns) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      fail(fmt::format("has no column {}. It has {}.", quote(name), quote_list(names)));
    }
    const auto& [field, known] = *(header.fields.begin() + (found - names.begin()));
    const std::string why_unreadable = known.empty() ? why_samples_unreadable(field.column) : known;
    if (!why_unreadable.empty() && names.size() == 1)
      fail(fmt::format("{}. Check what wrote it.", why_unreadable));
    if (!why_unreadable.empty()) {
      fail(fmt::format(
          "has a column {} that {}. Name the ones to read in OpenOptions::columns. It has {}.",
          quote(name), why_unreadable, quote_list(names)));
    }
    chosen.push_back(field);
  }
  return chosen;
}

std::vector<std::byte> ArrayFile::unpack(const ArrayHeader& header) {
  const std::int64_t size = header.size * header.record_bytes;
  const MemoryLimit limit = memory_limit();
  const auto fail_for_memory = [&] {
    fail(fmt::format(
        "is too large or damaged: its header says {}, which is {} bytes, and {} limits the whole "
        "process to {}. A compressed array is read whole: unpack it, and it is read in place.",
        header.type_and_shape, size, limit.name, limit.bytes));
  };
  if (limit.bytes > 0 && size > limit.bytes) fail_for_memory();
  std::vector<std::byte> values;
  try {
    values = read_values(header);
  } catch (const std::bad_alloc&) {
    fail_for_memory();
  }
  return values;
}

std::vector<std::byte> ArrayFile::read_values(const ArrayHeader& header) {
  const std::int64_t size = header.size * header.record_bytes;
  // Only the header vouches for the size, so memory grows as the data really arrives.
  constexpr std::int64_t kFirstPiece = std::int64_t{1} << 20;
  std::vector<std::byte> values;
  while (std::ssize(values) < size) {
    const std::int64_t done = std::ssize(values);
    const std::int64_t goal = std::min(size, std::max(kFirstPiece, 4 * done));
    values.reserve(static_cast<std::size_t>(goal));  // Alone, `resize` may take up to double.
    values.resize(static_cast<std::size_t>(goal));
    const std::int64_t present = done + input_->read({values.begin() + done, values.end()});
    if (present < goal) check_length(header, present);
  }
  // This also reaches the checksum.
  std::array<std::byte, 1> extra{};
  check_length(header, size + input_->read(extra));
  return values;
}

void ArrayFile::check_length(const ArrayHeader& header, std::int64_t present) const {
  const std::int64_t size = header.size * header.record_bytes;
  if (present < size) {
    fail(fmt::format(
        "is cut short: its header says {}, which is {} bytes, but {} follow. Copy or download it "
        "again.",
        header.type_and_shape, size, present));
  }
  if (present > size) {
    fail(fmt::format(
        "has trailing bytes after the {} that its header says. Check what wrote it, or copy it "
        "again.",
        header.type_and_shape));
  }
}

}  // namespace baton::detail
