#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <set>

#include "checkpoint/storage/bucket.hpp"
#include "checkpoint/storage/store.hpp"
#include "core/bucket/files.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/log.hpp"

namespace baton::detail {
namespace {

/// Empty if the checkpoint has no index, since nothing is then known to be Baton's.
std::set<std::string> own_names(const Path& checkpoint) {
  try {
    const Index index = Head{BucketSource{checkpoint}}.index_of_files();
    std::set<std::string> names{std::string{kAddedMetricsFile}};
    for (const FileRecord& file : index.files) names.insert(file.name);
    return names;
  } catch (const Damage&) {
    return {};
  }
}

bucket::Object named_from(const Path& trial, const Path& folder, bucket::Object object) {
  object.name = (folder / object.name).lexically_relative(trial);
  return object;
}

/// Without its state.h5, readers know that the rest is on its way out.
void remove_state_file_first(bucket::Change& change) {
  std::ranges::partition(change.removals, [](const bucket::Object& one) {
    return Path{one.name}.filename() == kStateFile &&
           Path{one.name}.parent_path().parent_path() == kCheckpointsFolder;
  });
}

}  // namespace

BucketSink::BucketSink(const Path& trial, Commit commit)
    : checkpoints_(trial / kCheckpointsFolder), commit_(std::move(commit)) {}

std::unique_ptr<File> BucketSink::put(SaveId save, const std::string& name) {
  return bucket::stage(checkpoints_ / checkpoint_name(save.iteration) / name,
                       [this](bucket::Upload upload) {
                         const std::scoped_lock lock{mutex_};
                         staged_.push_back(std::move(upload));
                       });
}

std::vector<std::string> BucketSink::take_tickets() {
  std::vector<std::string> tickets;
  for (const bucket::Upload& upload : std::exchange(staged_, {}))
    tickets.push_back(dump_json(Json{upload.path.string(), upload.id, upload.size}));
  return tickets;
}

void BucketSink::add_tickets(const std::vector<std::string>& tickets) {
  for (const std::string& ticket : tickets) {
    const Json fields = parse_json(ticket);
    staged_.push_back({fields.at(0).get<std::string>(), fields.at(1), fields.at(2)});
  }
}

void BucketSink::seal(SaveId save, std::span<const Receipt> receipts) {
  const Path folder = checkpoints_ / checkpoint_name(save.iteration);
  std::set<std::pair<Path, std::int64_t>> staged;
  for (const bucket::Upload& upload : staged_) staged.emplace(upload.path, upload.size);
  for (const Receipt& receipt : receipts) {
    if (!staged.contains({folder / receipt.file.name, receipt.file.size()}))
      throw IoError("commit", folder / receipt.file.name, ENOENT);
  }
}

void BucketSink::commit(SaveId save) {
  const Path state_file = checkpoints_ / checkpoint_name(save.iteration) / kStateFile;
  bucket::Change change;
  for (bucket::Upload& upload : std::exchange(staged_, {}))
    (upload.path == state_file ? change.last_uploads : change.uploads).push_back(std::move(upload));
  commit_(std::move(change));
}

bucket::Change moving(const Path& trial, const Path& from, const Path& to,
                      const std::vector<bucket::Object>& objects) {
  bucket::Change change{.uploads = std::vector<bucket::Upload>(objects.size())};
  bucket::in_parallel(objects.size(), [&](std::size_t i) {
    change.uploads[i] =
        bucket::stage_copy(from / objects[i].name, objects[i].size, to / objects[i].name);
  });
  for (const bucket::Object& one : objects) change.removals.push_back(named_from(trial, from, one));
  remove_state_file_first(change);
  return change;
}

bucket::Change pruning(const Path& trial, const Path& checkpoint) {
  const std::set<std::string> names = own_names(checkpoint);
  std::vector<bucket::Object> own;
  std::vector<bucket::Object> foreign;
  for (const bucket::Object& one : bucket::list_all(checkpoint))
    (names.contains(one.name) ? own : foreign).push_back(one);
  bucket::Change change;
  // `baton pin` takes no lease, so it may have come since the choice.
  if (std::ranges::count(foreign, kPinFile, &bucket::Object::name) > 0) return change;
  if (!foreign.empty()) {
    const std::string name = checkpoint.filename();
    const Path kept = unused_name(checkpoint.parent_path() / ("leftover_" + name));
    change = moving(trial, checkpoint, kept, foreign);
    log(LogLevel::warning, "pruning {}, but files in it that Baton did not write stay in {}", name,
        kept.string());
  }
  for (const bucket::Object& one : own)
    change.removals.push_back(named_from(trial, checkpoint, one));
  remove_state_file_first(change);
  return change;
}

}  // namespace baton::detail
