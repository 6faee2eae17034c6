// Opens a dataset and prints it as JSON, for the Python tests to compare with what they wrote:
//
//   {"size": 3, "columns": [{"name": "x", "type": "uint8", "shape": [2], "hex": "000102030405"}],
//    "bytes_read": 6}
//
// A column of text or lists, or with a null, has "values" in place of "shape" and "hex". Its
// numbers and bytes are in hex too.
//
//   dump_dataset [KEY=VALUE...] PATH...
//
//   column (once for each), delimiter, decimal_mark, header_line    as in OpenOptions
//   type, sequence_length, stride, header_bytes                     as in TokenOptions
//   rows=4,0,2    the rows to read, in place of all
//   ranks=N       reads only rank 0's part of one shuffled epoch of a float32 column
//   cut=N         cuts the first file to N bytes, once it is open
//
// "bytes_read" counts what `file_system()` delivered after the opening. An Error is printed to
// stderr, and the exit code is then 2.
#include <baton/dataset.hpp>
#include <baton/error.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "core/text.hpp"
#include "data/shards.hpp"
#include "data_files.hpp"
#include "support/counting_file_system.hpp"

namespace {

using namespace baton;
using namespace baton::detail;

struct Request {
  std::vector<std::string> paths;
  OpenOptions open;
  std::optional<TokenOptions> tokens;
  std::vector<std::int64_t> rows;
  std::optional<std::uintmax_t> cut;
  int ranks = 0;

  TokenOptions& token_options() { return tokens ? *tokens : tokens.emplace(); }

  void take(const std::string& word) {
    const std::string key = word.substr(0, word.find('=') + 1);
    const std::string value = word.substr(key.size());
    if (key == "column=") {
      open.columns.push_back(value);
    } else if (key == "delimiter=") {
      open.delimiter = value.at(0);
    } else if (key == "decimal_mark=") {
      open.decimal_mark = value.at(0);
    } else if (key == "header_line=") {
      open.header_line = std::stoll(value);
    } else if (key == "type=") {
      token_options().type = element_type_named(value);
    } else if (key == "sequence_length=") {
      token_options().sequence_length = std::stoll(value);
    } else if (key == "stride=") {
      token_options().stride = std::stoll(value);
    } else if (key == "header_bytes=") {
      token_options().header_bytes = std::stoll(value);
    } else if (key == "ranks=") {
      ranks = std::stoi(value);
    } else if (key == "cut=") {
      cut = std::stoull(value);
    } else if (key == "rows=") {
      std::istringstream list{value};
      for (std::string row; std::getline(list, row, ',');) rows.push_back(std::stoll(row));
    } else {
      paths.push_back(word);
    }
  }
};

std::string in_hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02x}", std::to_integer<int>(byte));
  return text;
}

Json lists_as_json(const Column& column, const Values& values, std::size_t level,
                   std::int64_t begin, std::int64_t end) {
  Json all = Json::array();
  for (std::int64_t index = begin; index < end; ++index) {
    const auto at = static_cast<std::size_t>(index);
    if (level == values.levels.size()) {
      const auto item = std::span{values.bytes}.subspan(at * values.item_bytes, values.item_bytes);
      all.push_back(values.nulls_in(item).empty() ? Json(in_hex(item)) : Json{});
    } else if (values.levels[level].is_null(index)) {
      all.push_back(nullptr);
    } else if (level == column.list_depth) {
      const auto text = values.items_of(index);
      all.push_back(column.kind == Column::Kind::text
                        ? std::string{reinterpret_cast<const char*>(text.data()), text.size()}
                        : in_hex(text));
    } else {
      const std::vector<std::int64_t>& starts = values.levels[level].starts;
      all.push_back(lists_as_json(column, values, level + 1, starts[at], starts[at + 1]));
    }
  }
  return all;
}

std::string column_as_json(const Table& table, std::size_t index, Rows rows) {
  const Column& column = table.columns()[index];
  const Values values = rows.empty() ? Values{column} : table.read(index, rows);
  if (!column.is_array() || !values.nulls.empty()) {
    return dump_json({{"name", column.name},
                      {"type", column.describe_type()},
                      {"why_not_numbers", column.why_not_numbers},
                      {"values", lists_as_json(column, values, 0, 0, std::ssize(rows))}});
  }

  std::string text = R"({"name": )";
  append_quoted(text, column.name);
  text += fmt::format(R"(, "type": "{}", "shape": [)", to_string(column.type));
  for (const std::int64_t extent : column.sample_shape) {
    text += (text.ends_with('[') ? "" : ", ") + std::to_string(extent);
  }
  return text + R"(], "hex": ")" + in_hex(values.bytes) + "\"}";
}

void read_as_one_rank(const Dataset& dataset, const Table& table, int ranks) {
  const Shards shards{{{"train", dataset}}, 0, {0, ranks}};
  for (const Batch& batch : shards.find("train")->batches({.global_size = 8 * ranks})) {
    static_cast<void>(batch.column<float>(table.columns().at(0).name));
  }
}

void dump(Request request) {
  baton::testing::CountingFileSystem disk;
  const ScopedFileSystem scope{disk};
  DataFiles files;
  const Dataset dataset = request.tokens ? Dataset::tokens(request.paths, *request.tokens)
                                         : Dataset::open(request.paths, request.open);
  const TablePtr table = DatasetOpener::open(dataset, files);
  if (request.cut) std::filesystem::resize_file(request.paths.at(0), *request.cut);
  if (request.rows.empty() && request.ranks == 0) {
    request.rows.resize(static_cast<std::size_t>(table->size()));
    std::iota(request.rows.begin(), request.rows.end(), 0);
  }

  const std::int64_t before = disk.bytes_read();
  if (request.ranks > 0) read_as_one_rank(dataset, *table, request.ranks);
  std::string columns;
  for (std::size_t index = 0; index < table->columns().size(); ++index) {
    columns += (index == 0 ? "" : ", ") + column_as_json(*table, index, request.rows);
  }
  fmt::print(R"({{"size": {}, "columns": [{}], "bytes_read": {}}})"
             "\n",
             table->size(), columns, disk.bytes_read() - before);
}

}  // namespace

int main(int argc, char** argv) {
  Request request;
  for (const char* word : std::span{argv + 1, argv + argc}) request.take(word);
  try {
    dump(std::move(request));
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
