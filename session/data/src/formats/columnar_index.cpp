#include <baton/error.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <new>

#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "formats/columnar.hpp"
#include "formats/json_lines.hpp"
#include "input_stream.hpp"

namespace baton::detail {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Column, name, type, sample_shape, kind, list_depth, time_type)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ArrowField, path, column, is_untyped, why_unreadable)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnarFile::Leaf, number, share)

namespace {

constexpr double kMostBlockBytes = 2.0 * (1 << 30);
constexpr std::size_t kMostFields = 65'536;

struct ColumnarIndex {
  std::vector<ArrowField> fields;
  std::map<std::string, ColumnarFile::Leaf> leaves;
  std::vector<std::array<std::int64_t, 4>> blocks;  ///< As ColumnarBlock.
};

/// pandas stores a table's row labels under such a name, and they are no feature.
bool is_chosen(const std::string& name, const std::vector<std::string>& columns) {
  if (columns.empty()) return !name.starts_with("__index_level_");
  return std::ranges::any_of(
      columns, [&](const std::string& group) { return !group.empty() && is_within(name, group); });
}

std::uint64_t digest_of_file(File& file) {
  constexpr std::int64_t kPages = 32;
  const std::int64_t last = std::max<std::int64_t>(file.size() - kPageSize, 0);
  const std::int64_t gaps = std::min(kPages, (last / kPageSize) + 1);
  Checksummer sum;
  for (std::int64_t page = 0; page <= gaps; ++page)
    sum.add(bytes_of(read_text(file, page == gaps ? last : last / gaps * page, kPageSize)));
  return sum.finish() + static_cast<std::uint64_t>(file.size());
}

/// Of one leaf column of a row group. It is a double, as a damaged file may claim any counts.
double decoded_bytes(const ArrowField& field, const ArrowBlock& block, std::size_t leaf) {
  const auto stored = static_cast<double>(block.bytes.at(leaf));
  const double values = static_cast<double>(std::max(block.values.at(leaf), block.rows)) *
                        static_cast<double>(field.value_bytes);
  return (field.column.is_string() ? stored + values : std::max(stored, values)) +
         (8.0 * static_cast<double>(block.rows) * static_cast<double>(field.column.list_depth));
}

ColumnarIndex index_with_arrow(const Path& path, FileFormat format,
                               const std::vector<std::string>& columns) {
  const std::unique_ptr<ArrowFile> file = open_with_arrow(path, format);
  ArrowBatch empty;
  file->read_schema(empty);
  ColumnarIndex index{fields_of(empty.schema), {}, {}};
  std::vector<std::size_t> chosen;
  for (std::size_t leaf = 0; leaf < index.fields.size(); ++leaf) {
    const ArrowField& field = index.fields[leaf];
    if (!is_chosen(field.column.name, columns)) continue;
    if (!index.leaves.emplace(field.column.name, ColumnarFile::Leaf{static_cast<int>(leaf)}).second)
      throw Error(fmt::format("it has two columns named {}. Rename one", quote(field.column.name)));
    if (field.why_unreadable.empty()) chosen.push_back(leaf);
  }
  double total = 1;
  for (const ArrowBlock& block : file->list_blocks()) {
    double bytes = format == FileFormat::parquet ? 0 : static_cast<double>(block.bytes.at(0));
    for (const std::size_t leaf :
         format == FileFormat::parquet ? chosen : std::vector<std::size_t>{}) {
      const double own = decoded_bytes(index.fields[leaf], block, leaf);
      index.leaves[index.fields[leaf].column.name].share += own;
      bytes += own;
    }
    if (bytes > kMostBlockBytes || static_cast<double>(block.rows) > kMostBlockBytes) {
      throw Error(fmt::format(
          "it has {} rows in one block, which would take {:.1f} GiB, and the limit is 2 GiB. "
          "Save it in smaller row groups or record batches",
          block.rows, bytes / (1 << 30)));
    }
    if (block.rows > 0)
      index.blocks.push_back(
          {block.rows, block.address, 0, static_cast<std::int64_t>(std::max(bytes, 0.0))});
    total += bytes;
  }
  for (auto& [name, leaf] : index.leaves) leaf.share /= total;
  return index;
}

ColumnarIndex index_json_lines(const Path& path, const std::vector<std::string>& columns,
                               bool ends_line) {
  ColumnarIndex index;
  FieldUnion all;
  cut_json_lines(path, columns, [&](const JsonBlock& block, std::int64_t begin, std::int64_t end) {
    ArrowBatch batch;
    block.parse(batch);
    all.add(fields_of(batch.schema), fmt::format("from line {} on", block.first_line()));
    index.blocks.push_back({block.rows(), begin, end - begin, block.bytes()});
  });
  index.fields = all.fields();
  const auto is_nested = [](const ArrowField& field) {
    return field.path.size() > 1 || field.column.list_depth > 0;
  };
  if (!ends_line && index.blocks.size() == 1 && index.blocks[0][0] == 1 &&
      std::ranges::all_of(index.fields, is_nested)) {
    throw Error(
        "all is one object, as in plain JSON. Save a line for each sample, as pandas's "
        "to_json(lines=True, "
        "orient=\"records\") does. If that is one sample, end its line");
  }
  return index;
}

/// Without it, a stream that was cut between two batches would pass for whole.
void check_stream_has_end(File& file) {
  using namespace std::string_view_literals;
  if (read_text(file, std::max<std::int64_t>(file.size() - 8, 0), 8) !=
      "\xFF\xFF\xFF\xFF\0\0\0\0"sv)
    throw Error(
        "it lacks the mark that ends a stream. Check that its writer closed it, or copy it again");
}

[[noreturn]] void fail_to_unite(const ArrowField& a, std::string_view a_origin, const ArrowField& b,
                                std::string_view b_origin) {
  if (a.column.name == b.column.name && a.path != b.path)
    throw Error(fmt::format("{} two fields would both be the column {}. Rename one.", b_origin,
                            quote(a.column.name)));
  throw Error(fmt::format(
      "{} holds {} {}, but {} holds {} {}. A column has one type: mend it, or leave it out of "
      "OpenOptions::columns.",
      quote(a.column.name), a.column.describe_type(), a_origin, quote(b.column.name),
      b.column.describe_type(), b_origin));
}

}  // namespace

std::unique_ptr<ArrowFile> open_with_arrow(const Path& path, FileFormat format) {
  using Container = ArrowLibrary::Container;
  const Container arrow = format == FileFormat::arrow_file ? Container::file : Container::stream;
  return arrow_library().open(path.string(),
                              format == FileFormat::parquet ? Container::parquet : arrow);
}

void rethrow_for_file(const Path& path, FileFormat format) {
  const std::string_view other = format == FileFormat::json_lines ? "JSON Lines" : "Arrow";
  const std::string file = fmt::format(
      "in the {} file {}", format == FileFormat::parquet ? "Parquet" : other, quote(path.string()));
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw Error(fmt::format(
        "{}, a block does not fit in memory. Save it in smaller ones: the limit is 2 GiB, decoded.",
        file));
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    throw Error(fmt::format("{}, {}{}", file, cause, cause.ends_with('.') ? "" : "."));
  }
}

Json index_columnar(const Path& path, FileFormat format, const std::vector<std::string>& columns) {
  try {
    const std::unique_ptr<File> file = file_system().open(path, OpenMode::read);
    if (format == FileFormat::arrow_stream) check_stream_has_end(*file);
    const bool is_gzipped = !open_stream(path)->size();
    const bool ends_line = is_gzipped || read_text(*file, file->size() - 1, 1) != "}";
    const ColumnarIndex index = format == FileFormat::json_lines
                                    ? index_json_lines(path, columns, ends_line)
                                    : index_with_arrow(path, format, columns);
    return {{"fields", index.fields},          {"leaves", index.leaves},
            {"blocks", index.blocks},          {"size", file->size()},
            {"digest", digest_of_file(*file)}, {"is_gzipped", is_gzipped}};
  } catch (...) {
    rethrow_for_file(path, format);
  }
}

void FieldUnion::add(const std::vector<ArrowField>& fields, const std::string& origin) {
  for (const ArrowField& field : fields) {
    Known& known =
        known_.try_emplace(field.column.name, Known{field, origin, known_.size()}).first->second;
    if (known.field.is_untyped && !field.is_untyped) known.origin = origin;
    if (!widen(known.field, field)) fail_to_unite(known.field, known.origin, field, origin);
  }
  if (known_.size() > kMostFields) {
    throw Error(
        fmt::format("{} there are over {} columns, which is the limit. Name those to read in "
                    "OpenOptions::columns.",
                    origin, kMostFields));
  }
}

std::vector<ArrowField> FieldUnion::fields() const {
  std::map<std::size_t, ArrowField> in_order;
  for (const auto& [name, known] : known_) {
    // What is a struct in one place may be a null in another, but nothing else.
    const auto inner = known_.lower_bound(name + "/");
    const bool is_struct = inner != known_.end() && inner->first.starts_with(name + "/") &&
                           inner->second.field.path.size() > known.field.path.size();
    if (is_struct && (!known.field.is_untyped ||
                      known.field.column.list_depth > inner->second.field.column.list_depth))
      fail_to_unite(known.field, known.origin, inner->second.field, inner->second.origin);
    if (!is_struct) in_order.emplace(known.number, known.field);
  }
  std::vector<ArrowField> all;
  all.reserve(in_order.size());
  for (auto& [number, field] : in_order) all.push_back(std::move(field));
  return all;
}

void ColumnarFiles::add(const Path& path, FileFormat format, const Json& index) {
  files_.push_back(
      {path, format, index.at("size"), index.at("digest"), index.at("is_gzipped"), {}});
  for (const Json& block : index.at("blocks"))
    files_.back().blocks.push_back({block[0], block[1], block[2], block[3]});
  leaves_.push_back(index.at("leaves"));
  std::vector<ArrowField> fields = index.at("fields");
  for (const ArrowField& field : fields) {
    if (!is_chosen(field.column.name, columns_)) others_.insert(field.column.name);
  }
  std::erase_if(
      fields, [this](const ArrowField& field) { return !is_chosen(field.column.name, columns_); });
  fields_.add(fields, "in " + quote(path.string()));
}

std::vector<ArrowField> ColumnarFiles::choose(
    std::map<std::string, std::string, std::less<>>& absent) const {
  const std::vector<ArrowField> all = fields_.fields();
  const std::string file = quote(files_.front().path.string());
  std::vector<ArrowField> chosen;
  std::set<std::string> taken;
  for (const std::string& group : columns_.empty() ? std::vector<std::string>{""} : columns_) {
    bool is_found = false;
    for (const ArrowField& field : all) {
      const std::string& name = field.column.name;
      if (!is_within(name, group)) continue;
      is_found = true;
      if (!field.why_unreadable.empty()) {
        absent[name] = fmt::format("In {}, {} {}, which Baton cannot read.", file, quote(name),
                                   field.why_unreadable);
        if (!columns_.empty()) throw Error(absent[name] + " Leave it out of OpenOptions::columns.");
      } else if (taken.insert(name).second) {
        chosen.push_back(field);
      }
    }
    if (!is_found && !group.empty()) {
      throw Error(fmt::format(
          "{} has no column {}.{}", file, quote(group),
          others_.empty()
              ? ""
              : " Its others are " + quote_list({others_.begin(), others_.end()}) + "."));
    }
  }
  if (chosen.empty())
    throw Error(fmt::format("{} has no column that Baton can read. Check what wrote it.", file));
  return chosen;
}

NamedTable ColumnarFiles::table() && {
  std::map<std::string, std::string, std::less<>> absent;
  std::vector<ArrowField> fields = choose(absent);
  for (std::size_t at = 0; at < files_.size(); ++at) {
    // In JSON Lines, a key that a row lacks is a null.
    if (files_[at].format == FileFormat::json_lines || files_[at].blocks.empty()) continue;
    for (const ArrowField& field : fields) {
      const auto leaf = leaves_[at].find(field.column.name);
      if (leaf == leaves_[at].end()) {
        throw Error(fmt::format(
            "{} lacks the column {}, which other files have. The files of one dataset need the "
            "same "
            "columns: leave it out, or name the columns that they share in OpenOptions::columns.",
            quote(files_[at].path.string()), quote(field.column.name)));
      }
      files_[at].leaves.push_back(leaf->second);
    }
  }
  std::string name = files_.front().path.string();
  return {std::move(name), columnar_table(std::move(files_), std::move(fields), std::move(columns_),
                                          std::move(absent))};
}

}  // namespace baton::detail
