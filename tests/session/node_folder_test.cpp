#include "session/recovery/node_folder.hpp"

#include <gtest/gtest.h>

#include "support/forwarding_file_system.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

/// A folder of points whose trial's record is not to be seen.
class Sweep : public ::testing::Test {
 protected:
  Sweep() {
    own.emplace(root.path(), root / "own/run.json", "own");
    own->create(true);
    path = own->path();
  }

  bool survives() {
    NodeFolder{root.path(), root / "other/run.json", "other"}.sweep_others();
    return exists(path);
  }

  baton::testing::Scratch root;
  std::optional<NodeFolder> own;
  Path path;
};

TEST_F(Sweep, LeavesAFolderFromItsCreationUntilItsJobHasEnded) {
  ASSERT_TRUE(survives());
  own.value().join("token", 0);
  EXPECT_TRUE(survives());
  own.reset();
  EXPECT_FALSE(survives());
}

TEST_F(Sweep, LeavesAFolderOnceAJobHasListedItsParts) {
  own.emplace(root.path(), root / "own/run.json", "own");
  EXPECT_TRUE(own.value().list_parts().empty());
  EXPECT_TRUE(survives());
}

TEST_F(Sweep, LeavesThePointsOfATrialOnStorageThatIsNotMountedHere) {
  own.reset();
  baton::testing::spit(path / "device", "0\n");
  EXPECT_TRUE(survives());
}

TEST_F(Sweep, LooksForOtherTrialsOnTheRealDisk) {
  own.reset();
  create_directories(root / "own");
  baton::testing::spit(root / "own/run.json", R"({"id": "own"})");
  struct : baton::testing::ForwardingFileSystem {
    FileStatus status(const Path& /*path*/) override { return {}; }
  } empty;
  const ScopedFileSystem scope{empty};
  EXPECT_TRUE(survives());
}

}  // namespace
}  // namespace baton::detail
