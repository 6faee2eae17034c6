#include "formats/csv_schema.hpp"

#include <fmt/core.h>

#include <set>

#include "core/log.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace baton::detail::csv {
namespace {

/// A column of the file, before it is known whether it can be read.
struct Candidate {
  std::string name;
  std::size_t cell = 0;
  const ColumnSurvey* survey = nullptr;
  bool is_unnamed_index = false;
  bool shares_name = false;
};

std::vector<Candidate> list_candidates(const Layout& layout, const Survey& survey) {
  std::vector<Candidate> all;
  std::map<std::string, int> uses;
  for (std::size_t cell = 0; cell < layout.width; ++cell) {
    const bool has_name = !layout.names[cell].empty();
    if (!has_name && !survey.columns[cell].filled && layout.width > 1) continue;
    all.push_back({has_name ? layout.names[cell] : fmt::format("column_{}", cell + 1), cell,
                   &survey.columns[cell], cell == 0 && !has_name && layout.header_width > 1});
    ++uses[all.back().name];
  }
  for (Candidate& candidate : all) candidate.shares_name = uses[candidate.name] > 1;
  if (all.size() == 1 && layout.header_width == 0) all.front().name = kOnlyColumn;
  return all;
}

std::vector<Candidate> pick(const TextFile& text, const std::vector<Candidate>& all,
                            const std::vector<std::string>& wanted) {
  std::map<std::string_view, const Candidate*> by_name;
  std::vector<std::string> names;
  for (const Candidate& candidate : all) {
    by_name.emplace(candidate.name, &candidate);
    names.push_back(candidate.name);
  }
  std::vector<Candidate> picked;
  std::set<std::string_view> seen;
  for (const std::string& name : wanted) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) {
      text.fail(fmt::format("has no column {}. It has {}.", quote(name), quote_list(names)));
    }
    if (!seen.insert(name).second) continue;
    picked.push_back(*found->second);
    picked.back().is_unnamed_index = false;
  }
  return picked;
}

/// The first cell of some kind among the columns whose every cell is a number with some mark.
const Occurrences* first_occurrence(const std::vector<Candidate>& candidates,
                                    Occurrences ColumnSurvey::* kind) {
  for (const Candidate& candidate : candidates) {
    const ColumnSurvey& column = *candidate.survey;
    const bool has_words = column.with_point.words.count > column.needs_comma.count;
    if (!has_words && column.*kind) return &(column.*kind);
  }
  return nullptr;
}

char detect_decimal_mark(const TextFile& text, char delimiter, const std::vector<Candidate>& all,
                         const std::vector<Candidate>& picked) {
  const Occurrences* const point = first_occurrence(all, &ColumnSurvey::needs_point);
  const Occurrences* const comma = first_occurrence(all, &ColumnSurvey::needs_comma);
  if (point != nullptr && comma != nullptr && delimiter != ',') {
    text.fail_at(comma->line,
                 fmt::format("has a decimal comma in {}, but line {} has a decimal point in {}. "
                             "Correct one of them, or set .decimal_mark to '.' or ','.",
                             comma->text, point->line, point->text));
  }
  if (point != nullptr) return '.';
  if (comma != nullptr) return ',';

  for (const Candidate& candidate : picked) {
    const Occurrences& cell = candidate.survey->ambiguous;
    if (!cell || candidate.survey->with_point.words) continue;
    // Those who write points between thousands do not part cells with commas or spaces.
    if ((delimiter == ',' || delimiter == ' ') && cell.text.find(',') == std::string::npos)
      continue;
    text.fail_at(cell.line,
                 fmt::format("has {} in column {}, and no number in the file shows whether that is "
                             "a decimal mark or parts the thousands. Set .decimal_mark to '.' or "
                             "','.",
                             cell.text, quote(candidate.name)));
  }
  // Only spoiled columns are left to go by, so that the right cell is blamed.
  std::int64_t lead = 0;
  for (const Candidate& candidate : all) {
    lead += candidate.survey->needs_comma.count - candidate.survey->needs_point.count;
  }
  return lead > 0 && first_occurrence(picked, &ColumnSurvey::ambiguous) == nullptr ? ',' : '.';
}

bool is_mostly_text(const CellKinds& reading) {
  return reading.words.count > reading.numbers.count + reading.booleans.count;
}

/// Why the column cannot be read, as sentences. Empty if it can.
std::string why_unreadable(const TextFile& text, const Candidate& candidate,
                           const CellKinds& reading) {
  const std::string column = fmt::format("Column {} of {}", quote(candidate.name), text.name());
  const auto blame = [&](const Occurrences& cell, std::string_view cause) {
    return fmt::format("{} has {} on line {}, {}", column, cell.text, cell.line, cause);
  };
  if (candidate.shares_name) return column + " shares its name with another. Rename one of them.";
  if (candidate.is_unnamed_index) {
    return column + " has no name, so it is taken for an index. List it in .columns to read it.";
  }
  if (is_mostly_text(reading)) {
    return blame(reading.words, "and Baton reads only numbers and booleans. Encode it as numbers.");
  }
  if (reading.words) {
    const std::int64_t more = reading.words.count - 1;
    return blame(reading.words,
                 fmt::format("which is not a number{}. Correct the cell, or empty it to get NaN.",
                             more > 0 ? fmt::format(", and {} more such cells", more) : ""));
  }
  if (reading.booleans && reading.numbers) {
    return blame(reading.booleans, fmt::format("but {} on line {}. Write all of it in one way.",
                                               reading.numbers.text, reading.numbers.line));
  }
  if (reading.huge_wholes && !reading.has_real) {
    return blame(reading.huge_wholes,
                 "which int64 cannot hold. Add a decimal mark to it to have it rounded.");
  }
  if (reading.long_wholes && reading.has_missing && !reading.has_real) {
    return blame(reading.long_wholes,
                 "which would lose digits in float64, the type of a column with missing values. "
                 "Fill them in.");
  }
  return {};
}

ElementType type_of(const CellKinds& reading) {
  if (reading.has_real || reading.has_missing) return ElementType::float64;
  return reading.booleans ? ElementType::boolean : ElementType::int64;
}

void note_long_wholes(const TextFile& text, const std::string& name, const CellKinds& reading,
                      Schema& schema) {
  if (!reading.long_wholes || type_of(reading) != ElementType::int64) return;
  schema.unfit_for_float[name] = fmt::format(
      "Column {} of {} has {} on line {}, which would lose digits in float64, the type that it has "
      "in another file. Make it whole numbers in all of them.",
      quote(name), text.name(), reading.long_wholes.text, reading.long_wholes.line);
}

}  // namespace

Schema choose_schema(const TextFile& text, const Layout& layout, const Survey& survey,
                     const OpenOptions& options) {
  const std::vector<Candidate> all = list_candidates(layout, survey);
  const std::vector<Candidate> picked =
      options.columns.empty() ? all : pick(text, all, options.columns);
  Schema schema;
  schema.decimal_mark = options.decimal_mark != 0
                            ? options.decimal_mark
                            : detect_decimal_mark(text, layout.delimiter, all, picked);
  std::vector<std::string> warnings;
  for (const Candidate& candidate : picked) {
    const CellKinds& reading = candidate.survey->with(schema.decimal_mark);
    std::string why = why_unreadable(text, candidate, reading);
    if (why.empty()) {
      schema.columns.push_back({candidate.name, type_of(reading), {}});
      schema.cells.push_back(candidate.cell);
      note_long_wholes(text, candidate.name, reading, schema);
      continue;
    }
    if (!options.columns.empty())
      throw Error(".columns names a column that cannot be read. " + why);
    if (!candidate.is_unnamed_index && !is_mostly_text(reading)) warnings.push_back(why);
    schema.absent.emplace(candidate.name, std::move(why));
  }

  if (schema.columns.empty()) {
    text.fail(fmt::format("has no column of numbers. {}", !warnings.empty() ? warnings.front()
                                                          : !schema.absent.empty()
                                                              ? schema.absent.begin()->second
                                                              : "Check what wrote it."));
  }
  if (!warnings.empty() && current_place().rank == 0) {
    log(LogLevel::warning, "{} left out. {}",
        warnings.size() == 1 ? "a column is" : fmt::format("{} columns are", warnings.size()),
        warnings.front());
  }
  return schema;
}

}  // namespace baton::detail::csv
