#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cerrno>
#include <numeric>
#include <random>

#include "checkpoint/storage/stored_checkpoint.hpp"
#include "fuzz/targets.hpp"
#include "support/checkpoints.hpp"
#include "support/scratch.hpp"
#include "support/simulated_disk.hpp"

namespace baton::testing {
namespace {

using ::testing::HasSubstr;

/// Just enough sharded state for each of two ranks to write a file of its own.
struct Model {
  std::vector<float> weights = std::vector<float>(600);
  std::vector<std::int32_t> moments = std::vector<std::int32_t>(1U << 18U);
  std::string note = "blank";
  std::mt19937 engine;

  bool operator==(const Model&) const = default;

  static Model trained() {
    Model model{.note = "trained", .engine = std::mt19937{7}};
    std::iota(model.weights.begin(), model.weights.end(), 0.5F);
    std::iota(model.moments.begin(), model.moments.end(), 1);
    return model;
  }

  State state(std::size_t rank, std::size_t ranks) {
    const std::size_t size = moments.size() / ranks;
    State state;
    state.replicated("weights", weights, {20, 30}).replicated("note", note);
    state.replicated("engine", engine);
    state.sharded("moments", std::span{moments}.subspan(rank * size, size),
                  {.offset = rank * size, .total = moments.size()});
    return state;
  }
};

/// A flipped byte or a cut in one file, which lasts as long as this does.
class Injury {
 public:
  Injury(const Path& path, const std::string& whole, std::mt19937_64& random)
      : file_(detail::file_system().open(path, detail::OpenMode::update)) {
    // Half of them fall in the first 8 KiB, where the descriptions and HDF5's own structures are.
    at_ = random() % (random() % 2 == 0 ? whole.size() : std::min<std::size_t>(whole.size(), 8192));
    is_cut_ = random() % 4 == 0;
    original_ = std::string_view{whole}.substr(at_, is_cut_ ? std::string::npos : 1);
    if (is_cut_) {
      file_->resize(static_cast<std::int64_t>(at_));
    } else {
      put(std::string(1,
                      static_cast<char>(original_[0] ^ static_cast<char>(1 + (random() % 255)))));
    }
  }
  Injury(const Injury&) = delete;
  Injury& operator=(const Injury&) = delete;
  ~Injury() { put(original_); }

  [[nodiscard]] bool is_cut() const { return is_cut_; }
  [[nodiscard]] std::size_t at() const { return at_; }

 private:
  void put(std::string_view bytes) {
    detail::write_at(*file_, static_cast<std::int64_t>(at_), detail::bytes_of(bytes));
  }

  std::unique_ptr<detail::File> file_;
  std::size_t at_ = 0;
  bool is_cut_ = false;
  std::string_view original_;
};

class RandomDamage : public ::testing::Test {
 protected:
  RandomDamage() {
    CheckpointWriter writer{scratch_.path()};
    Model model = trained_;
    const Path arrays =
        writer.save({model.state(0, 2), model.state(1, 2)}, {{"loss", 0.25}}).path();
    spit(scratch_ / "own/model.bin", std::string(5000, 'm'));
    spit(scratch_ / "own/inner/vocabulary.txt", "a b c");
    const Path files = writer.save_directory(scratch_ / "own").path();
    add(arrays, {"state.h5", "rank-00000.h5", "rank-00001.h5"});
    add(files, {"state.h5", "files/model.bin", "files/inner/vocabulary.txt"});
  }

  /// As a program that opens a checkpoint by itself, which reads only the blocks that it needs.
  /// Returns whether it was refused.
  bool read_back(const Path& folder) {
    Model model = blank_;
    try {
      const Checkpoint checkpoint = Checkpoint::open(folder);
      if (folder != victims_.front().folder) {
        EXPECT_EQ(slurp(checkpoint.as_directory() / "model.bin"), std::string(5000, 'm'));
        EXPECT_EQ(slurp(checkpoint.as_directory() / "inner/vocabulary.txt"), "a b c");
        return false;
      }
      checkpoint.restore(model.state(0, 1));
      EXPECT_TRUE(model == trained_);
      EXPECT_EQ(checkpoint.metrics().number("loss"), 0.25);
      return false;
    } catch (const detail::Damage&) {
      EXPECT_TRUE(model == blank_) << "a refused restore changed the program's memory";
      return true;
    }
  }

  struct Victim {
    Path folder;
    Path file;
    std::string contents;
  };
  [[nodiscard]] const std::vector<Victim>& victims() const { return victims_; }

 private:
  void add(const Path& folder, std::initializer_list<const char*> names) {
    for (const char* name : names)
      victims_.push_back({folder, folder / name, slurp(folder / name)});
  }

  Scratch scratch_;
  Model blank_;
  Model trained_ = Model::trained();
  std::vector<Victim> victims_;
};

TEST_F(RandomDamage, IsAlwaysFoundByAResumeAndNeverRestoredAsWrongValues) {
  constexpr int kInjuries = 10000;
  std::mt19937_64 random{1};
  int cuts = 0;
  int refused = 0;
  for (int i = 0; i < kInjuries && !HasFailure(); ++i) {
    const Victim& victim = victims()[random() % victims().size()];
    const Injury injury{victim.file, victim.contents, random};
    SCOPED_TRACE(fmt::format("{} at byte {} of {}", injury.is_cut() ? "cut" : "flip", injury.at(),
                             victim.file.string()));
    cuts += injury.is_cut() ? 1 : 0;
    EXPECT_THAT(
        message_of<detail::Damage>([&] { detail::StoredCheckpoint{victim.folder}.verify(); }),
        HasSubstr(victim.file));
    refused += read_back(victim.folder) ? 1 : 0;
  }
  for (const Victim& victim : victims()) {
    detail::StoredCheckpoint{victim.folder}.verify();
    EXPECT_FALSE(read_back(victim.folder));
  }
  fmt::print("{} flips and {} cuts: a lone restore refused {} and read the right values from {}\n",
             kInjuries - cuts, cuts, refused, kInjuries - refused);
}

TEST(ReadError, IsTriedAgainAndIsNoDamage) {
  int failures = 0;
  SimulatedFileSystem files{{}, {[&](const Operation& operation) {
                              return Fate{operation.kind == "read" && failures-- > 0 ? EIO : 0};
                            }}};
  const detail::ScopedFileSystem scope{files};
  const int value = 5;
  const Path folder = CheckpointWriter{"/trial"}.save(State{}.replicated("value", value)).path();

  failures = 2;
  EXPECT_NO_THROW(detail::StoredCheckpoint{folder}.verify());
  failures = 1000;
  EXPECT_THAT(message_of<detail::IoError>([&] { detail::StoredCheckpoint{folder}.verify(); }),
              HasSubstr("state.h5: Input/output error"));
}

TEST(ForgedHead, IsRefusedForANumberThatItsFieldCannotHold) {
  const FuzzTarget& head = *std::ranges::find(fuzz_targets(), "checkpoint-head", &FuzzTarget::name);
  for (const std::string field : {R"("iteration":)", R"("attempt":)", R"("world_size":)"}) {
    for (const char* number : {"1e300", "-1", "0.5"}) {
      std::string text = head.seed();
      const std::size_t at = text.find(field) + field.size();
      EXPECT_FALSE(head.run(text.replace(at, 1, number))) << field << number;
    }
  }
}

TEST(FuzzTargets, AcceptTheirSeedsAndSurviveEveryCutOfThem) {
  for (const FuzzTarget& target : fuzz_targets()) {
    SCOPED_TRACE(target.name);
    const std::string seed = target.seed();
    EXPECT_TRUE(target.run(seed));
    EXPECT_FALSE(target.run(""));
    for (std::size_t size = 1; size < seed.size(); ++size) {
      EXPECT_NO_THROW(target.run(seed.substr(0, size))) << size;
    }
  }
}

}  // namespace
}  // namespace baton::testing
