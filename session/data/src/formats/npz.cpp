#include <fmt/core.h>
#include <zip.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <utility>

#include "core/files.hpp"
#include "core/text.hpp"
#include "formats/array_file.hpp"
#include "formats/formats.hpp"

namespace baton::detail {
namespace {

constexpr zip_int64_t kMostArrays = 10'000;

void check_zip(bool is_sound, const std::string& name) {
  if (!is_sound) {
    throw Error(fmt::format("{} is cut short or damaged. Copy or download it again.", name));
  }
}

/// A member of an archive, which must outlast it.
class MemberInput final : public InputStream {
 public:
  MemberInput(zip_t* archive, zip_uint64_t index, std::string name,
              std::optional<std::int64_t> stored_size)
      : member_(zip_fopen_index(archive, index, 0), zip_fclose),
        name_(std::move(name)),
        stored_size_(stored_size) {
    if (!member_) {
      throw Error(
          fmt::format("{} cannot be opened ({}). Copy it again, or save it with numpy.savez.",
                      name_, zip_strerror(archive)));
    }
  }

  std::int64_t read(std::span<std::byte> into) override {
    constexpr std::size_t kMostAtOnce = std::size_t{1} << 30U;
    std::size_t done = 0;
    while (done < into.size()) {
      const zip_int64_t count =
          zip_fread(member_.get(), &into[done], std::min(kMostAtOnce, into.size() - done));
      check_zip(count >= 0, name_);
      if (count == 0) break;
      done += static_cast<std::size_t>(count);
    }
    return static_cast<std::int64_t>(done);
  }

  [[nodiscard]] std::optional<std::int64_t> size() const override { return stored_size_; }

 private:
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member_;
  std::string name_;
  std::optional<std::int64_t> stored_size_;
};

class NpzReader {
 public:
  explicit NpzReader(const Path& path)
      : path_(path), name_(quote(path.string())), stream_(std::fopen(path.c_str(), "rbe")) {
    check_zip(stream_ != nullptr, name_);
    zip_source_t* const source = zip_source_filep_create(stream_, 0, 0, nullptr);
    archive_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
    if (!archive_) zip_source_free(source);
    check_zip(archive_ != nullptr, name_);

    const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
    if (count > kMostArrays) {
      throw Error(fmt::format("{} has over {} arrays. Stack them, with a row for each sample.",
                              name_, kMostArrays));
    }
    for (zip_uint64_t index = 0; std::cmp_less(index, count); ++index) add_member(index);
  }

  TablePtr table(const std::vector<std::string>& columns) {
    if (members_.contains("format") && members_.contains("shape") && columns.empty()) {
      throw Error(fmt::format("{} is a sparse matrix of SciPy. Save its toarray() with numpy.save.",
                              name_));
    }
    for (const std::string& column : columns.empty() ? keys_ : columns) {
      try {
        add_columns(column);
      } catch (const Error& error) {
        throw Error(fmt::format("{} OpenOptions::columns can choose among the arrays: {}.",
                                error.what(), quote_list(keys_)));
      }
    }
    return zip_tables(parts_);
  }

 private:
  struct Member {
    zip_stat_t status{};
    std::optional<ArrayFile> file{};
    ArrayHeader header{};
  };

  void add_member(zip_uint64_t index) {
    Member member;
    check_zip(zip_stat_index(archive_.get(), index, 0, &member.status) == 0, name_);
    std::string key = member.status.name;
    if (key.ends_with(".npy")) key.resize(key.size() - 4);
    // Of two with one name, NumPy too takes the later.
    if (members_.insert_or_assign(key, std::move(member)).second) keys_.push_back(key);
  }

  /// libzip has no call for this, but reading a stored member leaves its stream there.
  std::int64_t stored_offset(zip_uint64_t index, const std::string& name) {
    MemberInput input{archive_.get(), index, name, std::nullopt};
    std::string first(64, '\0');
    const std::int64_t count = input.read(std::as_writable_bytes(std::span{first}));
    first.resize(static_cast<std::size_t>(count));
    const std::int64_t offset = ::ftello(stream_) - count;
    check_zip(
        offset > 0 && read_text(*file_system().open(path_, OpenMode::read), offset, count) == first,
        name);
    return offset;
  }

  void open(const std::string& key, Member& member) {
    const std::string name = fmt::format("the array {} in {}", quote(key), name_);
    const zip_stat_t& status = member.status;
    const bool is_stored = status.comp_method == ZIP_CM_STORE;
    const std::int64_t start = is_stored ? stored_offset(status.index, name) : 0;
    const auto size =
        is_stored ? std::optional{static_cast<std::int64_t>(status.size)} : std::nullopt;
    member.file.emplace(path_, name, start,
                        std::make_unique<MemberInput>(archive_.get(), status.index, name, size));
    member.header = read_npy_header(*member.file);
  }

  /// `column` names an array, or some fields of one.
  void add_columns(const std::string& column) {
    std::string key = column;
    while (!members_.contains(key) && key.find('/') != std::string::npos) key.erase(key.rfind('/'));
    const std::size_t before = parts_.size();
    if (members_.contains(key)) add_fields(key, column);
    if (parts_.size() == before) throw Error(fmt::format("{} has no {}.", name_, quote(column)));
  }

  void add_fields(const std::string& key, const std::string& column) {
    Member& member = members_.at(key);
    if (!member.file) open(key, member);
    if (!parts_.empty() && member.header.size != parts_.front().second->size()) {
      member.file->fail(fmt::format("has {} rows, but {} has {}, and columns need one length.",
                                    member.header.size, quote(parts_.front().first),
                                    parts_.front().second->size()));
    }
    for (const RecordField& part : member.header.fields) {
      const std::string& field = part.field.column.name;
      const std::string name = member.header.is_structured ? fmt::format("{}/{}", key, field) : key;
      if (is_within(name, column)) {
        parts_.emplace_back(name, member.file->table(member.header, {field}));
      }
    }
  }

  Path path_;
  std::string name_;
  std::FILE* stream_;  ///< The archive owns it.
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_{nullptr, zip_discard};
  std::vector<std::string> keys_;  ///< In the archive's order.
  std::map<std::string, Member> members_;
  std::vector<std::pair<std::string, TablePtr>> parts_;
};

}  // namespace

TablePtr open_npz(const Path& path, const std::vector<std::string>& columns) {
  return NpzReader{path}.table(columns);
}

}  // namespace baton::detail
