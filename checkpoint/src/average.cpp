#include "checkpoint/average.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "checkpoint/format/cast.hpp"
#include "checkpoint/storage/range_reader.hpp"
#include "checkpoint/storage/standalone.hpp"
#include "checkpoint/storage/stored_values.hpp"
#include "core/text.hpp"
#include "format/streamed_file.hpp"

namespace baton::detail {
namespace {

/// It tells the restore that a model's keys are spelled as another tool did.
constexpr std::string_view kImportNote = "baton/import";

struct AverageInput {
  std::unique_ptr<StoredCheckpoint> checkpoint;
  std::vector<StoredValue> values{};

  [[nodiscard]] std::string name() const { return checkpoint->folder().string(); }
};

AverageInput open_to_average(const Path& folder, const std::string& prefix) {
  AverageInput input{std::make_unique<StoredCheckpoint>(folder)};
  input.values = values_under(*input.checkpoint, prefix, "average");
  for (const StoredValue& value : input.values) {
    if (value.rank < 0 || value.pieces[0].sharing == Sharing::per_rank) continue;
    throw Refusal(fmt::format(
        "cannot average {}: its ranks differ in {}, as a pipeline's stages do if they reuse names. "
        "Choose a prefix that leaves it out.",
        input.name(), quote(value.name)));
  }
  return input;
}

std::string value_name(const StoredValue& value) {
  return quote(value.name) + (value.rank < 0 ? "" : fmt::format(" of rank {}", value.rank));
}

void refuse_unless_matching(const AverageInput& one, const AverageInput& other) {
  const auto refusal = [&](std::string_view why) {
    return Refusal(fmt::format("cannot average {} with {}: {}. They must be of one model.",
                               one.name(), other.name(), why));
  };
  const auto key = [](const StoredValue& value) { return std::pair{value.name, value.rank}; };
  const auto [ours, theirs] = std::ranges::mismatch(one.values, other.values, {}, key, key);
  if (ours != one.values.end() && (theirs == other.values.end() || key(*ours) < key(*theirs)))
    throw refusal("only the first has " + value_name(*ours));
  if (theirs != other.values.end()) throw refusal("only the second has " + value_name(*theirs));
  for (std::size_t i = 0; i < one.values.size(); ++i) {
    const Piece& a = one.values[i].pieces[0];
    const Piece& b = other.values[i].pieces[0];
    if (a.type != b.type || a.shape != b.shape) {
      throw refusal(fmt::format("{} is {} in the first, but {} in the second",
                                value_name(one.values[i]), describe(a.type, a.shape),
                                describe(b.type, b.shape)));
    }
  }
}

/// Its bytes mean nothing without their scales, which would be averaged.
bool looks_quantized(const Piece& entry) {
  return size_of(entry.type) == 1 && entry.type != ElementType::boolean && entry.count > 1;
}

/// Consecutive elements of one entry of the result.
class MeanRun {
 public:
  MeanRun(ElementType type, std::int64_t first, std::int64_t count)
      : type_(type), first_(first), bytes_(static_cast<std::size_t>(count * size_of(type))) {}

  [[nodiscard]] std::int64_t first() const { return first_; }
  /// The newest input's values, until `finish`.
  std::span<std::byte> bytes() { return bytes_; }

  /// Takes in one more input, after `earlier` ones. Returns whether it equals the newest.
  bool add(ByteView other, std::size_t earlier) {
    const bool is_same = std::memcmp(other.data(), bytes_.data(), bytes_.size()) == 0;
    if (!is_wide_float(type_) || (is_same && sums_.empty())) return is_same;
    const std::size_t count = bytes_.size() / static_cast<std::size_t>(size_of(type_));
    if (sums_.empty()) {
      sums_.resize(count);
      to_doubles(type_, bytes_, sums_);
      for (double& sum : sums_) sum *= static_cast<double>(earlier);
    }
    constexpr std::size_t kRun = 4096;
    std::vector<double> values;
    for (std::size_t done = 0; done < count; done += kRun) {
      values.resize(std::min(kRun, count - done));
      to_doubles(type_, other.subspan(done * (bytes_.size() / count)), values);
      for (std::size_t i = 0; i < values.size(); ++i) sums_[done + i] += values[i];
    }
    return is_same;
  }

  /// What is the same in all inputs, as a frozen layer is, keeps its bits.
  void finish(std::size_t inputs) {
    for (double& sum : sums_) sum /= static_cast<double>(inputs);
    if (!sums_.empty()) from_doubles(sums_, type_, bytes_);
    sums_ = std::vector<double>{};
  }

 private:
  ElementType type_;
  std::int64_t first_;
  std::vector<std::byte> bytes_;
  std::vector<double> sums_;  ///< Empty while all inputs so far are the same.
};

/// Computes the result a window ahead of the writer. A window may span many entries, so that an
/// input is not opened anew for each small one.
class Averager {
 public:
  /// The newest input is the first.
  Averager(const std::vector<AverageInput>& inputs, const std::vector<Piece>& entries)
      : inputs_(inputs), entries_(entries) {}

  void set_order(std::vector<std::size_t> order) { order_ = std::move(order); }

  void read(std::size_t entry, std::int64_t first, std::span<std::byte> into) {
    const std::int64_t size = size_of(entries_[entry].type);
    while (!into.empty()) {
      const auto found = window_.find(entry);
      const std::int64_t skipped =
          found == window_.end() ? -1 : (first - found->second.first()) * size;
      if (skipped < 0 || skipped >= std::ssize(found->second.bytes())) {
        move_window(entry, first);
        continue;
      }
      const auto rest = found->second.bytes().subspan(static_cast<std::size_t>(skipped));
      const std::size_t taken = std::min(rest.size(), into.size());
      std::copy_n(rest.begin(), taken, into.begin());
      into = into.subspan(taken);
      first += static_cast<std::int64_t>(taken) / size;
    }
  }

  [[nodiscard]] const std::set<std::string>& differing() const { return differing_; }

 private:
  void move_window(std::size_t entry, std::int64_t first) {
    constexpr std::int64_t kWindowElements = std::int64_t{1} << 21;
    window_.clear();
    while (order_.at(place_) != entry) ++place_;
    std::int64_t room = kWindowElements;
    for (std::size_t place = place_; place < order_.size() && room > 0; ++place, first = 0) {
      const Piece& whole = entries_[order_[place]];
      const std::int64_t count = std::min(room, whole.count - first);
      window_.try_emplace(order_[place], whole.type, first, count);
      room -= count;
    }
    RangeReader newest{*inputs_[0].checkpoint};
    for (auto& [number, run] : window_)
      newest.read_elements(inputs_[0].values[number].pieces, run.first(), run.bytes());
    for (std::size_t input = 1; input < inputs_.size(); ++input) add(input);
    for (auto& [number, run] : window_) run.finish(inputs_.size());
  }

  void add(std::size_t input) {
    RangeReader reader{*inputs_[input].checkpoint};
    for (auto& [number, run] : window_) {
      const Piece& whole = entries_[number];
      if (!is_numeric(whole.type)) continue;
      buffer_.resize(run.bytes().size());
      reader.read_elements(inputs_[input].values[number].pieces, run.first(), buffer_);
      if (run.add(buffer_, input) || is_wide_float(whole.type)) continue;
      differing_.insert(whole.name);
      if (!looks_quantized(whole)) continue;
      throw Refusal(fmt::format(
          "cannot average {} with {}: they differ in {}, which is {} and so may be quantized "
          "weights. Average the weights before they are quantized, or choose another prefix.",
          inputs_[0].name(), inputs_[input].name(), quote(whole.name), to_string(whole.type)));
    }
  }

  const std::vector<AverageInput>& inputs_;
  const std::vector<Piece>& entries_;
  std::vector<std::size_t> order_;
  std::size_t place_ = 0;  ///< In `order_`, of the window's first entry.
  std::map<std::size_t, MeanRun> window_;
  std::vector<std::byte> buffer_;
  std::set<std::string> differing_;
};

/// Every input gets the newest's note, so that their values keep the same numbers. Text is read
/// only from the newest.
void keep_import_note(std::vector<AverageInput>& inputs) {
  const auto note = inputs[0].checkpoint->pieces_of(std::string{kImportNote});
  const auto& values = inputs[0].values;
  const auto place = std::ranges::lower_bound(values, kImportNote, {}, &StoredValue::name);
  if (note.empty() || is_numeric(note[0].type)) return;
  if (place != values.end() && place->name == kImportNote) return;
  for (const auto number = place - values.begin(); AverageInput & input : inputs)
    input.values.insert(input.values.begin() + number, {kImportNote, -1, note});
}

}  // namespace

Averaged write_average(const std::vector<Path>& folders, const std::string& prefix,
                       const Path& folder) {
  std::vector<AverageInput> inputs;
  std::size_t newest = 0;
  for (const Path& one : folders) {
    inputs.push_back(open_to_average(one, prefix));
    refuse_unless_matching(inputs.front(), inputs.back());
    if (inputs.back().checkpoint->summary().iteration >=
        inputs[newest].checkpoint->summary().iteration) {
      newest = inputs.size() - 1;
    }
  }
  std::swap(inputs[0], inputs[newest]);
  keep_import_note(inputs);

  const Summary& source = inputs[0].checkpoint->summary();
  Summary summary{.iteration = source.iteration, .params = source.params};
  Averaged averaged{.newest = inputs[0].checkpoint->folder()};
  std::vector<Piece> entries;
  for (const StoredValue& value : inputs[0].values) {
    Piece& whole = entries.emplace_back(value.whole());
    if (is_wide_float(whole.type)) ++averaged.arrays;
    if (value.rank >= 0) {
      summary.world_size = source.world_size;
    } else {
      whole.sharing = Sharing::replicated;
      whole.rank = 0;
    }
  }
  if (averaged.arrays == 0) {
    throw Refusal(fmt::format("cannot average {}: it has no floats of 16 bits or more under {}.",
                              inputs[0].name(), quote(prefix)));
  }

  Averager averager{inputs, entries};
  commit_standalone(folder, summary, [&](File& file, const Summary& own) {
    write_streamed_file(
        file, own, entries, [&](auto... arguments) { averager.read(arguments...); },
        [&](std::vector<std::size_t> order) { averager.set_order(std::move(order)); });
  });
  averaged.from_newest.assign(averager.differing().begin(), averager.differing().end());
  return averaged;
}

}  // namespace baton::detail
