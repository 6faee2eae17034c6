// A reader and a job that prunes, at the same time.

#include <atomic>
#include <cerrno>
#include <functional>
#include <numeric>
#include <utility>

#include "support/checkpoints.hpp"
#include "support/forwarding_file_system.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

/// Removes a checkpoint just before one of the reads. As on NFS, open files may then go stale.
class PruningFileSystem final : public testing::ForwardingFileSystem {
 public:
  PruningFileSystem(Path victim, int reads, bool is_nfs)
      : victim_(std::move(victim)), reads_left_(reads), is_nfs_(is_nfs) {}

  std::unique_ptr<File> open(const Path& path, OpenMode mode) override {
    return std::make_unique<Watched>(*this, ForwardingFileSystem::open(path, mode));
  }

  [[nodiscard]] bool has_pruned() const { return reads_left_ < 0; }

 private:
  class Watched final : public File {
   public:
    Watched(PruningFileSystem& system, std::unique_ptr<File> real)
        : system_(system), real_(std::move(real)) {}

    std::int64_t read(std::int64_t offset, std::span<std::byte> into) override {
      if (system_.reads_left_-- == 0) std::filesystem::remove_all(system_.victim_);
      if (system_.is_nfs_ && system_.has_pruned()) throw IoError("read", system_.victim_, ESTALE);
      return real_->read(offset, into);
    }
    bool outlives_its_name() override { return !system_.is_nfs_; }
    std::int64_t size() override { return real_->size(); }
    void write(std::int64_t /*offset*/, std::span<const ByteView> /*pieces*/) override {
      ADD_FAILURE();
    }
    void resize(std::int64_t /*size*/) override { ADD_FAILURE(); }
    void sync() override {}
    void close() override {}

   private:
    PruningFileSystem& system_;
    std::unique_ptr<File> real_;
  };

  Path victim_;
  std::atomic<int> reads_left_;
  bool is_nfs_;
};

Path save_on_ranks(const Path& trial, const std::vector<std::int64_t>& values, std::size_t ranks) {
  const std::size_t share = values.size() / ranks;
  std::vector<State> states(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    states[rank].sharded("values", std::span{values}.subspan(rank * share, share),
                         {.offset = rank * share, .total = values.size()});
  }
  return testing::CheckpointWriter{trial}.save(states).path();
}

TEST(PrunedReader, GetsAllValuesOrNone) {
  std::vector<std::int64_t> values(156'000);
  std::iota(values.begin(), values.end(), 1);
  const testing::Scratch scratch;
  for (const auto& [ranks, is_nfs] : {std::pair{12U, false}, {12U, true}, {130U, false}}) {
    const Path original = save_on_ranks(scratch / random_token(), values, ranks);
    const Path copy = scratch / "copy";
    int whole = 0;
    int refused = 0;
    for (int reads = 0, done = 0; done == 0; reads += ranks > 100 ? 37 : 1) {
      std::filesystem::remove_all(copy);
      std::filesystem::copy(original, copy);
      const Checkpoint checkpoint = Checkpoint::open(copy);
      PruningFileSystem files{copy, reads, is_nfs};
      const ScopedFileSystem scope{files};
      std::vector<std::int64_t> restored(values.size());
      try {
        checkpoint.restore(State{}.replicated("values", restored));
        EXPECT_TRUE(restored == values) << reads;
        ++whole;
      } catch (const Error&) {
        EXPECT_EQ(std::ranges::count(restored, 0), std::ssize(restored)) << reads;
        ++refused;
      }
      done = files.has_pruned() ? 0 : 1;
    }
    EXPECT_GT(whole, 0);
    EXPECT_GT(refused, 0);
  }
}

}  // namespace
}  // namespace baton::detail
