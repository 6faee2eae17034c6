#include "core/subprocess.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include "core/file_system.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

/// What `command` prints.
std::string spawn_and_read(const std::vector<std::string>& command, Isolation isolation) {
  const baton::testing::Scratch scratch;
  const Descriptor file{::open((scratch / "out").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
  ::waitpid(spawn(command, {.output = file.get(), .isolation = isolation}), nullptr, 0);
  return baton::testing::slurp(scratch / "out");
}

TEST(Subprocess, GetsItsInputAndGivesBothStreams) {
  const std::string input(200'000, 'x');
  const auto result = run_program({"sh", "-c", "cat; echo no >&2; exit 3"}, input, std::nullopt);
  EXPECT_FALSE(result.succeeded);
  EXPECT_EQ(result.output, input);
  EXPECT_EQ(result.errors, "no\n");
}

TEST(Subprocess, ThatCannotStartThrowsAndLeavesNoChild) {
  EXPECT_THAT([] { spawn({"/no/such/program"}, {}); },
              ::testing::ThrowsMessage<IoError>(HasSubstr("/no/such/program: No such file")));
  EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(Subprocess, GivesOutputOnlyIfItSucceedsInTime) {
  EXPECT_EQ(output_of({"echo", "yes"}, 60s), "yes\n");
  EXPECT_EQ(output_of({"false"}, 60s), std::nullopt);
  EXPECT_EQ(output_of({"no-such-program"}, 60s), std::nullopt);
  EXPECT_EQ(output_of({"sleep", "999"}, 10ms), std::nullopt);
}

TEST(Subprocess, InItsOwnGroupGetsNoOtherDescriptor) {
  const Descriptor inheritable{::open("/dev/zero", O_RDONLY)};
  const std::vector<std::string> list{"ls", "-l", "/proc/self/fd/"};
  EXPECT_THAT(spawn_and_read(list, Isolation::session), HasSubstr("/dev/zero"));
  EXPECT_THAT(spawn_and_read(list, Isolation::process_group),
              ::testing::Not(HasSubstr("/dev/zero")));
}

TEST(Subprocess, InItsOwnGroupIgnoresNoSignal) {
  const std::vector<std::string> hang_up{"sh", "-c", "kill -HUP $$; echo alive"};
  const auto previous = std::signal(SIGHUP, SIG_IGN);
  EXPECT_EQ(spawn_and_read(hang_up, Isolation::session), "alive\n");
  EXPECT_EQ(spawn_and_read(hang_up, Isolation::process_group), "");
  EXPECT_EQ(std::signal(SIGHUP, previous), SIG_IGN);
}

}  // namespace
}  // namespace baton::detail
