#include "fuzz/targets.hpp"

#include <baton/checkpoint.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "checkpoint/storage/stored_checkpoint.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/scheduler.hpp"
#include "core/text.hpp"
#include "formats/csv.hpp"
#include "formats/formats.hpp"
#include "support/simulated_disk.hpp"
#include "trial/journal.hpp"
#include "trial/journal_reader.hpp"
#include "trial/owner.hpp"
#include "trial/run_record.hpp"

namespace baton::testing {
namespace {

using namespace detail;
using namespace std::string_literals;

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// One file in memory, with the folders above it.
struct OneFile {
  OneFile(const Path& path, std::string_view contents) {
    make_directories(path.parent_path());
    write_at(*files.open(path, OpenMode::create), 0, bytes_of(contents));
  }

  SimulatedFileSystem files;
  ScopedFileSystem scope{files};
};

constexpr std::string_view kBody = "0123456789abcdef0123456789abcdefsome text";

std::string head_seed() {
  const Index index{
      .pieces =
          {{"moments", Sharing::sharded, ElementType::int32, "", {4}, 0, 0, 1, 0, 0},
           {"moments", Sharing::sharded, ElementType::int32, "", {4}, 1, 1, 3, 0, 4},
           {"note", Sharing::per_rank, ElementType::string, "", {}, 0, 0, 9, 0, 32},
           {"weights", Sharing::replicated, ElementType::float32, "", {2, 2}, 0, 0, 4, 0, 16}},
      .files = {{"state.h5", 0, 0, std::ssize(kBody), {checksum(bytes_of(kBody))}}}};
  const std::string head = encode_head(
      {.iteration = 7, .metrics = {{"loss", 0.5}}, .positions = {{"train", {{"step", 7}}}}}, index);
  const std::size_t begin = head.find('\n') + 1;
  return head.substr(begin, head.find('\0') - begin);
}

/// The input is all of a head but its first line, which is made to fit, with its checksums.
bool run_head(std::string_view input) {
  constexpr std::size_t kFirstLineSize = 85;
  const std::string fields = fmt::format("baton-checkpoint {:016x} {:016x} {:016x} ", 1,
                                         kFirstLineSize + input.size(), checksum(bytes_of(input)));
  const OneFile file{"/c/state.h5", fmt::format("{}{:016x}\n{}{}", fields,
                                                checksum(bytes_of(fields)), input, kBody)};
  std::vector<std::int32_t> slice(2);
  std::vector<float> weights;
  std::string note;
  try {
    const Checkpoint checkpoint = Checkpoint::open("/c");
    static_cast<void>(checkpoint.entries());
    checkpoint.restore(State{}
                           .sharded("moments", slice, {.offset = 0, .total = 4})
                           .per_rank("note", note)
                           .replicated("weights", weights));
    StoredCheckpoint{"/c"}.verify();
  } catch (const Refusal&) {
    return false;
  }
  return true;
}

std::string journal_seed() {
  const OneFile file{"/t/logs/empty", ""};
  Journal journal{"/t"};
  for (int i = 1; i <= 4; ++i) journal.append(i, 1 + (i / 4), {{"loss", 1.0 / i}, {"note", "a"}});
  return read_file("/t/metrics.jsonl", 4096);
}

bool run_journal(std::string_view input) {
  const OneFile file{"/t/metrics.jsonl", input};
  make_directories("/t/logs");
  const bool has_line = last_journal_line("/t").has_value();
  Journal journal{"/t"};
  journal.roll_back(2);
  require(last_journal_line("/t").value_or(JournalLine{}).iteration <= 2, "not rolled back");

  const auto ink = [](std::string_view text) {
    return std::ranges::count_if(text, [](unsigned char c) { return std::isspace(c) == 0; });
  };
  std::ptrdiff_t kept = 0;
  for (const auto& [path, contents] : file.files.snapshot().tree()) kept += ink(contents);
  require(kept == ink(input), "bytes were lost or doubled");

  journal.append(3, 9, {});
  require(last_journal_line("/t").value_or(JournalLine{}).attempt == 9, "cannot be appended to");
  return has_line;
}

std::string run_record_seed() {
  return encode_run_record({"id",
                            "experiment",
                            "main",
                            {{"checkpoints/keep", 2}, {"checkpoints/order", "min"}},
                            {{"lr", 0.1}},
                            {{.number = 1, .status = Status::failed, .hosts = {"node-a"}}}});
}

bool run_run_record(std::string_view input) {
  std::optional<RunRecord> record;
  try {
    record = decode_run_record(input, "run.json");
  } catch (const Refusal&) {
    return false;
  }
  if (!record) return false;
  static_cast<void>(record->ranking());
  const std::string text = encode_run_record(*record);
  const auto again = decode_run_record(text, "run.json");
  require(again && encode_run_record(*again) == text, "does not read back as it was written");
  return true;
}

std::string owner_seed() {
  const std::string text = Owner{"node-a", "machine", 12, 34, 11, "77", 1e9, 1e9}.encode();
  return text.substr(0, text.find('}') + 1);
}

bool run_owner(std::string_view input) {
  const auto owner = Owner::decode(std::string{input});
  if (!owner) return false;
  require(!owner->describe().empty() && Owner::decode(owner->encode()), "does not read back");
  return true;
}

bool run_slurm_time(std::string_view input) {
  const auto left = parse_slurm_time_left(input);
  require(!left || left->count() >= 0, "a negative time");
  return left.has_value();
}

template <auto kOpen>
bool run_array_file(std::string_view input) {
  const OneFile file{"/d/data", input};
  TablePtr table;
  try {
    table = kOpen("/d/data", {});
  } catch (const Error&) {
    return false;
  }
  if (table->size() == 0) return true;
  const std::array<std::int64_t, 3> rows{0, table->size() / 2, table->size() - 1};
  for (std::size_t column = 0; column < table->columns().size(); ++column) {
    static_cast<void>(table->read(column, rows));
  }
  return true;
}

/// With 24 bytes of values.
std::string npy_seed(std::string_view type, std::string_view order, std::string_view shape) {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", type, order, shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + std::string(24, 'v');
}

/// The first byte picks the options, and the rest is the file.
std::string csv_seed() {
  return "\0sep=;\r\nTitle;;;\n# note\n;id;\"a;\"\"b\";x;ok\r0;1;\"two\nlines\";-1.234,5;true\n;;;;\n1;NA;;1e3;FALSE\n2;3;c;inf;true\n"s;
}

bool run_csv(std::string_view input) {
  if (input.empty()) return false;
  const unsigned choice = static_cast<unsigned char>(input.front());
  OpenOptions options{.delimiter = "\0,\t "[choice % 4], .decimal_mark = "\0\0.,"[choice / 4 % 4]};
  if (choice / 16 % 4 > 0) options.header_line = (choice / 16 % 4) - 1;
  const OneFile file{"/d/data.csv", input.substr(1)};
  TablePtr table;
  try {
    table = open_csv("/d/data.csv", options, index_csv("/d/data.csv", options));
  } catch (const Error& error) {
    require(is_utf8(error.what()), "the message is not UTF-8");
    return false;
  }
  std::vector<std::int64_t> rows(static_cast<std::size_t>(table->size()));
  std::iota(rows.begin(), rows.end(), 0);
  for (const std::size_t column : {std::size_t{0}, table->columns().size() - 1}) {
    Values alone{table->columns().at(column)};
    for (const std::int64_t& row : rows) alone.add_sample(table->read(column, {&row, 1}), 0);
    const Values all = table->read(column, rows);
    require(alone.bytes == all.bytes, "a row is another when it is read alone");
    if (table->columns()[column].is_string()) {
      require(is_utf8({reinterpret_cast<const char*>(all.bytes.data()), all.bytes.size()}),
              "the text is not UTF-8");
    }
  }
  return true;
}

constexpr std::array kTargets{
    FuzzTarget{"checkpoint-head", head_seed, run_head},
    FuzzTarget{"journal", journal_seed, run_journal},
    FuzzTarget{"run-record", run_record_seed, run_run_record},
    FuzzTarget{"owner", owner_seed, run_owner},
    FuzzTarget{"slurm-time", [] { return "1-02:03:04\n"s; }, run_slurm_time},
    FuzzTarget{"csv", csv_seed, run_csv},
    FuzzTarget{"idx", [] { return "\0\0\x0B\2\0\0\0\2\0\0\0\2ghijklmn"s; },
               run_array_file<open_idx>},
    FuzzTarget{"npy", [] { return npy_seed("'>i2'", "True", "(2, 3, 2)"); },
               run_array_file<open_npy>},
    FuzzTarget{"npy-records",
               [] {
                 return npy_seed("[('a', '<f2', (2,)), ('', '|V3'), ('b', [('c', '|b1')])]",
                                 "False", "(3,)");
               },
               run_array_file<open_npy>}};

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return kTargets; }

}  // namespace baton::testing
