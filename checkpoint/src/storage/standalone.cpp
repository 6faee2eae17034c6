#include "checkpoint/storage/standalone.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/snapshot/page_buffer.hpp"
#include "checkpoint/state/entry_errors.hpp"
#include "checkpoint/state/state.hpp"
#include "checkpoint/storage/store.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "core/process.hpp"
#include "format/streamed_file.hpp"

namespace baton::detail {
namespace {

/// Gets at the bytes of a State's entries, one entry at a time.
class EntryReader {
 public:
  explicit EntryReader(const State& state) {
    for (const auto& named : StateAccess::entries(state)) add(named.first, named.second);
  }

  [[nodiscard]] const std::vector<Piece>& pieces() const { return pieces_; }

  void read(std::size_t entry, std::int64_t first, std::span<std::byte> into) {
    if (current_ != entry) {
      naming_entry("save", pieces_[entry].name, [&] { bytes_ = fetch(entry); });
      current_ = entry;
    }
    std::copy_n(bytes_.begin() + (first * size_of(pieces_[entry].type)), into.size(), into.begin());
  }

 private:
  struct Value {
    const Binding* binding = nullptr;
    std::string text{};
  };

  void add(const std::string& name, const StateEntry& entry) {
    Piece& piece = pieces_.emplace_back(piece_of(name, entry, 0));
    Value& value = values_.emplace_back(Value{&entry.binding});
    naming_entry("save", name, [&] {
      if (!is_numeric(piece.type)) {
        value.text = entry.binding.encode();
        piece.count = std::ssize(value.text);
      } else if (piece.count != element_count(piece.shape)) {
        throw Refusal("it is only a part of its array");
      } else if (!entry.binding.memory && !entry.binding.copy_out) {
        throw Refusal("it is an external with no copy_out");
      }
    });
  }

  ByteView fetch(std::size_t entry) {
    const auto& [binding, text] = values_[entry];
    if (!is_numeric(binding->type)) return bytes_of(text);
    if (binding->memory) return binding->memory();
    const std::span<std::byte> copied = buffer_.take(pieces_[entry].bytes());
    binding->copy_out(copied);
    return copied;
  }

  std::vector<Piece> pieces_;
  std::vector<Value> values_;
  std::optional<std::size_t> current_;
  ByteView bytes_;
  PageBuffer buffer_;
};

void refuse_unusable_name(const Path& folder, std::int64_t iteration) {
  const FileStatus status = file_system().status(folder);
  if (status.type != FileType::missing || status.is_symlink) {
    throw Refusal(
        fmt::format("cannot write {}: it exists already. Name a new folder.", folder.string()));
  }
  const Path parent = folder.parent_path();
  if (path_exists(parent / kStateFile) ||
      (parent.filename() == "checkpoints" && path_exists(parent.parent_path() / "run.json"))) {
    throw Refusal(
        fmt::format("cannot write {}: that place belongs to a run or to another checkpoint. Name "
                    "another folder.",
                    folder.string()));
  }
  if (iteration_named(folder.filename().string()).value_or(iteration) != iteration) {
    throw Refusal(fmt::format("cannot write {}: its name does not fit its iteration, which is {}.",
                              folder.string(), iteration));
  }
}

}  // namespace

void write_standalone(const Path& folder, const State& state, std::int64_t iteration) {
  EntryReader reader{state};
  commit_standalone(folder, {.iteration = iteration}, [&](File& file, const Summary& summary) {
    write_streamed_file(file, summary, reader.pieces(),
                        [&](auto... arguments) { reader.read(arguments...); });
  });
}

void commit_standalone(const Path& folder, Summary summary,
                       const std::function<void(File&, const Summary&)>& write) {
  refuse_address(folder, "a checkpoint that belongs to no run");
  if (folder.empty()) throw Refusal("cannot write a checkpoint: its path is empty.");
  const Path full = full_path(folder);
  const Path target = full.has_filename() ? full : full.parent_path();
  const Path parent = target.parent_path();
  refuse_unusable_name(target, summary.iteration);
  summary.attempt = 1;
  summary.trial_id = random_token();

  make_directories(parent);
  // Each writer has a folder of its own, so of two at once the earlier fails, and mixes nothing in.
  const std::string prefix = fmt::format(".{}.writing-", target.filename().string());
  for (const std::string& name : file_system().list(parent)) {
    if (name.starts_with(prefix)) remove_tree(parent / name);
  }
  const Path staging = parent / (prefix + summary.trial_id);
  file_system().make_directory(staging);
  try {
    replace_file(staging / kStateFile, [&](File& file) { write(file, summary); });
    refuse_unusable_name(target, summary.iteration);  // A rename would replace an empty folder.
    file_system().rename(staging, target);
  } catch (...) {
    remove_tree(staging);
    throw;
  }
  file_system().sync_directory(parent);
}

}  // namespace baton::detail
