// The TrialStorage for a trial in a bucket. Its folder is a Mirror's, and its checkpoints are not
// in that folder but only in the bucket.

#include <cerrno>
#include <utility>

#include "checkpoint/format/model_export.hpp"
#include "checkpoint/storage/bucket.hpp"
#include "core/bucket/files.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "folder_storage.hpp"
#include "trial/mirror.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {
namespace {

class BucketStorage final : public FolderStorage {
 public:
  explicit BucketStorage(const TrialOptions& options)
      : FolderStorage(options), mirror_(*options.mirror) {}

  [[nodiscard]] bool is_asked_to_stop() const override { return mirror_.is_asked_to_stop(); }

  void write_record(const RunRecord& record) override {
    FolderStorage::write_record(record);
    mirror_.publish();
  }

  void append(std::int64_t iteration, const Metrics& metrics,
              std::optional<std::int64_t> step) override {
    mirror_.check();
    FolderStorage::append(iteration, metrics, step);
  }

  /// A recovery point must not wait for the network. One that is ahead of the journal goes unused.
  void sync() override {
    FolderStorage::sync();
    mirror_.publish_reports_soon();
  }

  void commit(const Summary& summary, const std::function<void()>& publish) override {
    FolderStorage::sync();
    // Amazon's S3 may drop an upload whose name is deleted meanwhile. This has the save repeated.
    if (vacate(summary.iteration))
      throw IoError("commit", checkpoint_path(summary.iteration), ENOENT);
    publish();
  }

  void abort_save(const std::function<void()>& discard) override {
    FolderStorage::abort_save(discard);
    try {
      mirror_.abort_uploads();
    } catch (const Error&) {
      return;  // The next owner cleans up, and the run's own error says what happened.
    }
  }

  void add_metrics(std::int64_t iteration, const Metrics& metrics) override {
    const Path file = checkpoint_path(iteration) / kAddedMetricsFile;
    mirror_.publish({{bucket::stage_text(to_json_text(metrics) + "\n", file)}});
  }

  void remove_checkpoint(std::int64_t iteration) override {
    mirror_.publish(pruning(mirror_.address(), checkpoint_path(iteration)));
    checkpoints().forget(iteration);
  }

  bool write_export(const StoredCheckpoint& checkpoint) override {
    if (!has_model(checkpoint)) return false;
    const auto file =
        bucket::stage(mirror_.address() / kBestModelFolder / kStateFile,
                      [this](bucket::Upload upload) { mirror_.publish({{std::move(upload)}}); });
    write_model(checkpoint, *file);
    file->close();
    return true;
  }

  void sync_export() override {}

 private:
  Path set_aside(const Path& checkpoint, std::string_view label) override {
    return mirror_.set_aside(checkpoint, label);
  }

  Mirror& mirror_;
};

}  // namespace

std::unique_ptr<TrialStorage> open_bucket_storage(const TrialOptions& options) {
  return std::make_unique<BucketStorage>(options);
}

}  // namespace baton::detail
