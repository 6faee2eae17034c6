#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/encoding.hpp"
#include "core/text.hpp"
#include "formats/csv.hpp"
#include "formats/csv_table.hpp"

namespace baton::detail {
namespace {

void check_text_options(const OpenOptions& options) {
  if (std::string_view{"\"\r\n"}.find(options.delimiter) != std::string_view::npos) {
    throw Error(
        fmt::format(".delimiter cannot be {}. Give what parts the cells, or 0 to detect it.",
                    quote({&options.delimiter, 1})));
  }
  if (options.decimal_mark != 0 && options.decimal_mark != '.' && options.decimal_mark != ',') {
    throw Error(fmt::format(".decimal_mark cannot be {}. Give '.' or ',', or 0 to detect it.",
                            quote({&options.decimal_mark, 1})));
  }
  if (const std::int64_t line = options.header_line.value_or(0); line < 0) {
    throw Error(
        fmt::format(".header_line cannot be {}. Count lines from 1, or give 0 for none.", line));
  }
}

}  // namespace

Json index_csv(const Path& /*path*/, const OpenOptions& /*options*/) { return {}; }

TablePtr open_csv(const Path& path, const OpenOptions& options, const Json& /*index*/) {
  check_text_options(options);
  csv::TextFile text{path};
  csv::Layout layout = find_layout(text, options);
  csv::Survey survey = survey_rows(text, layout);
  if (survey.index.rows() == 0) text.fail("has no rows of numbers. Check what wrote it.");
  csv::Schema schema = choose_schema(text, layout, survey, options);
  return std::make_shared<csv::TextTable>(
      std::make_shared<const csv::IndexedText>(
          csv::IndexedText{std::move(text), std::move(layout), std::move(survey.index)}),
      std::move(schema));
}

void reconcile_csv(std::vector<NamedTable>& parts) {
  if (parts.size() < 2) return;
  std::map<std::string, ElementType> types;
  decltype(csv::Schema::absent) absent;
  std::map<std::string, std::string> unfit;
  for (const NamedTable& part : parts) {
    const auto* const table = dynamic_cast<const csv::TextTable*>(part.table.get());
    if (table == nullptr) continue;
    absent.insert(table->schema().absent.begin(), table->schema().absent.end());
    unfit.insert(table->schema().unfit_for_float.begin(), table->schema().unfit_for_float.end());
    for (const Column& column : table->columns()) {
      ElementType& type = types.try_emplace(column.name, column.type).first->second;
      if (type != column.type) type = ElementType::float64;
    }
  }

  for (const auto& [name, why] : unfit) {
    if (types.at(name) == ElementType::float64) absent.emplace(name, why);
  }

  for (NamedTable& part : parts) {
    const auto* const table = dynamic_cast<const csv::TextTable*>(part.table.get());
    if (table == nullptr) continue;
    csv::Schema schema{table->schema().decimal_mark, {}, {}, absent};
    for (std::size_t index = 0; index < table->columns().size(); ++index) {
      const std::string& name = table->columns()[index].name;
      if (absent.contains(name)) continue;
      schema.columns.push_back({name, types.at(name), {}});
      schema.cells.push_back(table->schema().cells[index]);
    }
    if (schema.columns.empty()) {
      throw Error("no column holds numbers in all of its files. " +
                  absent.at(table->columns().front().name));
    }
    part.table = std::make_shared<csv::TextTable>(table->file(), std::move(schema));
  }
}

}  // namespace baton::detail
