#include <baton/mpi.hpp>

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <thread>

#include "support/mpi.hpp"

namespace baton::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Getters = FitTest;
using Collectives = FitTest;
using Reports = FitTest;
using Scans = FitTest;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Worked out from host names, which Baton does not go by.
std::vector<TrialResources::Node> nodes_by_host_name() {
  std::array<char, 256> own{};
  ::gethostname(own.data(), own.size() - 1);
  std::vector<TrialResources::Node> nodes;
  for (int other = 0; other < world_size(); ++other) {
    const std::string host = text_from(other, own.data());
    auto node = std::ranges::find(nodes, host, &TrialResources::Node::host);
    if (node == nodes.end()) node = nodes.insert(node, {.host = host});
    node->ranks.push_back(other);
  }
  return nodes;
}

TEST_F(Getters, RanksAndResourcesFollowTheHosts) {
  const auto expected = nodes_by_host_name();
  finish([&] {
    EXPECT_EQ(session::get_world_rank(), rank());
    EXPECT_EQ(session::get_world_size(), world_size());
    const auto& own = expected.at(static_cast<std::size_t>(session::get_node_rank())).ranks;
    EXPECT_EQ(session::get_local_world_size(), std::ssize(own));
    EXPECT_EQ(own.at(static_cast<std::size_t>(session::get_local_rank())), rank());

    const auto nodes = session::get_trial_resources().nodes;
    EXPECT_EQ(nodes.size(), expected.size());
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      EXPECT_EQ(nodes[i].host, expected.at(i).host);
      EXPECT_EQ(nodes[i].ranks, expected.at(i).ranks);
      EXPECT_GE(nodes[i].cpus, 1);
    }
  });
}

TEST_F(Getters, NamesAreRankZerosAndTheIdSurvivesAResume) {
  config.trial = "of-rank-" + std::to_string(rank());
  std::vector<std::string> ids;
  const auto train = [&] {
    EXPECT_EQ(session::get_experiment_name(), "test");
    EXPECT_EQ(session::get_trial_dir(), folder / "runs/test" / session::get_trial_name());
    EXPECT_THAT(session::get_trial_name(), ::testing::EndsWith("of-rank-0"));
    EXPECT_FALSE(session::should_checkpoint());
    EXPECT_EQ(session::get_dataset_shard(), nullptr);
    ids.push_back(session::get_trial_id());
  };
  finish(train);
  finish(train);
  config.trial = "another-" + config.trial;
  finish(train);
  EXPECT_EQ(ids.at(0), text_from(0, ids.at(1)));
  EXPECT_NE(ids.at(0), ids.at(2));
}

TEST_F(Getters, WorkFromAnotherThreadWhereCollectivesAreAnError) {
  config.datasets["train"] = Dataset::range(5);
  finish([] {
    const std::jthread other{[own = rank(), id = session::get_trial_id()] {
      for (int i = 0; i < 100; ++i) {
        EXPECT_EQ(session::get_world_rank(), own);
        EXPECT_EQ(session::get_trial_id(), id);
        EXPECT_EQ(session::get_dataset_shard()->dataset_size(), 5);
        EXPECT_FALSE(session::get_checkpoint() || session::should_checkpoint());
      }
      EXPECT_THAT(message_of<Error>(session::barrier), HasSubstr("the thread that runs train"));
    }};
    for (int i = 0; i < 20; ++i) session::report({});
  });
}

TEST_F(Getters, AWrongDatasetNameListsTheRightOnes) {
  config.datasets = {{"train", Dataset::range(5)}, {"valid", Dataset::range(3)}};
  EXPECT_THAT(refusal([] { session::get_dataset_shard("tarin"); }),
              AllOf(HasSubstr("tarin"), HasSubstr("train"), HasSubstr("valid")));
}

TEST_F(Getters, ShouldCheckpointTurnsTrueEverywhereAtOnceAndASaveClearsIt) {
  config.checkpoints.interval = Seconds{0.3};
  finish([] {
    int calls = 0;
    for (; !session::should_checkpoint(); ++calls) session::barrier();
    EXPECT_EQ(std::to_string(calls), text_from(0, std::to_string(calls)));
    const auto began = std::chrono::steady_clock::now();
    session::report({}, State{});
    const bool was_slow = on_any_rank(std::chrono::steady_clock::now() - began > Seconds{0.3});
    EXPECT_TRUE(was_slow || !session::should_checkpoint());
  });
}

/// Empty, tiny, either side of what rides on a meeting, and large.
constexpr std::array<std::size_t, 7> kSizes{0, 16, 1024, 1040, 2048, 2064, 200'000};

template <typename T>
T element(int value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value);
  } else {
    return T::from_float(static_cast<float>(value));
  }
}

template <typename T>
bool reduces_rightly(Op op, std::size_t bytes) {
  // Each rank has the least and the greatest somewhere. Signed types also get negative values.
  const auto value = [](int of, std::size_t i) {
    return ((of + static_cast<int>(i)) % 11) - (std::is_unsigned_v<T> ? 0 : 5);
  };
  std::vector<T> values(bytes / sizeof(T));
  std::vector<T> expected(values.size());
  const int own = rank();
  const int size = world_size();
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = element<T>(value(own, i));
    int all = value(0, i);
    for (int other = 1; other < size; ++other) {
      const int next = value(other, i);
      all = op == Op::sum ? all + next : op == Op::min ? std::min(all, next) : std::max(all, next);
    }
    expected[i] = element<T>(all);
  }
  session::all_reduce(values, op);
  return values == expected;
}

template <typename... Types>
void expect_reductions() {
  for (const Op op : {Op::sum, Op::min, Op::max}) {
    for (const std::size_t bytes : kSizes) {
      const std::vector<bool> by_type{reduces_rightly<Types>(op, bytes)...};
      EXPECT_THAT(by_type, ::testing::Each(true)) << bytes << " bytes, op " << static_cast<int>(op);
    }
  }
}

TEST_F(Collectives, AllReduceIsRightForEveryTypeOpAndSize) {
  finish(expect_reductions<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                           std::uint16_t, std::uint32_t, std::uint64_t, Float16, BFloat16, float,
                           double, long double>);
}

template <typename T>
bool orders_as_unsigned(std::size_t count) {
  std::vector<T> values(count, rank() == 0 ? std::numeric_limits<T>::max() : T{1});
  session::all_reduce(values, Op::max);
  return values == std::vector<T>(count, std::numeric_limits<T>::max());
}

TEST_F(Collectives, UnsignedValuesWithTheTopBitSetAreTheGreatest) {
  finish([] {
    for (const std::size_t count : {1U, 200U, 5000U}) {
      EXPECT_TRUE(orders_as_unsigned<std::uint8_t>(count));
      EXPECT_TRUE(orders_as_unsigned<std::uint16_t>(count));
      EXPECT_TRUE(orders_as_unsigned<std::uint32_t>(count));
      EXPECT_TRUE(orders_as_unsigned<std::uint64_t>(count));
    }
  });
}

template <typename T>
bool sum_wraps(std::size_t count) {
  constexpr T kMost = std::numeric_limits<T>::max();
  std::vector<T> values(count, kMost);
  session::all_reduce(values, Op::sum);
  return values == std::vector<T>(count, static_cast<T>(kMost * world_size()));
}

TEST_F(Collectives, NarrowSumsWrapAroundAtEveryLength) {
  finish([] {
    for (const std::size_t count : {1U, 201U, 5001U}) {
      EXPECT_TRUE(sum_wraps<std::uint8_t>(count)) << count;
      EXPECT_TRUE(sum_wraps<std::uint16_t>(count)) << count;
      EXPECT_TRUE(sum_wraps<std::int8_t>(count)) << count;
      EXPECT_TRUE(sum_wraps<std::int16_t>(count)) << count;
    }
  });
}

TEST_F(Collectives, BooleansReduceAsAnyAndAll) {
  finish([] {
    for (const Op op : {Op::sum, Op::min, Op::max}) {
      std::array values{false, true, rank() == 0};
      session::all_reduce(values, op);
      EXPECT_EQ(values, (std::array{false, true, op != Op::min || world_size() == 1}));
    }
  });
}

std::string pattern(int of, std::size_t size) {
  std::string text(size, ' ');
  for (std::size_t i = 0; i < size; ++i) text[i] = static_cast<char>((i % 251) + of);
  return text;
}

TEST_F(Collectives, BroadcastWorksFromEveryRootAtEverySize) {
  finish([] {
    for (int root = 0; root < world_size(); ++root) {
      for (const std::size_t size : kSizes) {
        std::string values = pattern(rank(), size);
        session::broadcast(values, root);
        EXPECT_TRUE(values == pattern(root, size)) << size << " bytes from " << root;
      }
    }
  });
}

TEST_F(Collectives, BroadcastFromARankThatIsNotThereIsRefused) {
  EXPECT_THAT(refusal([] { session::broadcast(std::vector{1}, world_size()); }),
              HasSubstr(fmt::format("broadcast from rank {}", world_size())));
}

TEST_F(Collectives, AllGatherJoinsUnevenPartsInRankOrder) {
  finish([] {
    for (const std::size_t size : kSizes) {
      const auto part = [&](int of) { return pattern(of, size * ((of + 2U) % 3)); };
      std::string expected;
      for (int other = 0; other < world_size(); ++other) expected += part(other);
      EXPECT_TRUE(std::ranges::equal(session::all_gather(part(rank())), expected)) << size;
    }
    EXPECT_EQ(session::all_gather(std::array{0.5}), std::vector<double>(world_size(), 0.5));
    EXPECT_EQ(session::all_gather(std::array{true}), std::vector<bool>(world_size(), true));
  });
}

TEST_F(Collectives, NoRankLeavesABarrierBeforeAllHaveCome) {
  finish([&] {
    spit(folder / "came" / std::to_string(rank()), "");
    session::barrier();
    EXPECT_EQ(std::ssize(files_in(folder / "came")), world_size());
  });
}

TEST_F(Collectives, TheUsersCommunicatorCarriesNoneOfBatonsMessages) {
  finish([] {
    MPI_Comm communicator = session::get_communicator();
    int received = -1;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, communicator, &request);
    session::report({{"n", sum(1)}});
    const int own = rank();
    MPI_Send(&own, 1, MPI_INT, (own + 1) % world_size(), 0, communicator);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQ((received + 1) % world_size(), own);
  });
}

TEST_F(Reports, ReduceOverRanksAndTakePlainValuesFromRankZero) {
  const double n = world_size();
  const Result result = finish([&] {
    const double own = rank() + 1;
    Metrics metrics{{"eval", Metrics{{"mean", mean(own, own)}, {"sum", sum(own)}}},
                    {"min", min(-own)},
                    {"max", max(own)},
                    {"last", rank() == world_size() - 1 ? mean(7) : mean(kNaN, 0)},
                    {"plain", rank()},
                    {"flag", rank() == 0},
                    {"text", std::to_string(rank())}};
    if (rank() != 0) metrics.set("elsewhere", 1);
    Metrics reduced = session::report(metrics);
    EXPECT_DOUBLE_EQ(reduced.number("eval/mean"), ((2 * n) + 1) / 3);
    reduced.set("eval/mean", 0);
    EXPECT_EQ(reduced, (Metrics{{"eval/mean", 0},
                                {"eval/sum", n * (n + 1) / 2},
                                {"min", -n},
                                {"max", n},
                                {"last", 7.0},
                                {"plain", 0},
                                {"flag", true},
                                {"text", "0"}}));
  });
  EXPECT_EQ(result.metrics.number("max"), n);
}

TEST_F(Reports, NaNAndInfinitiesReachTheJournalAsStrings) {
  finish([] {
    const bool is_last = rank() == world_size() - 1;
    const Metrics reduced = session::report(
        {{"a", max(is_last ? kNaN : 1)}, {"b", mean(is_last ? kInfinity : 1)}, {"c", -kInfinity}});
    EXPECT_TRUE(std::isnan(reduced.number("a")));
  });
  EXPECT_THAT(slurp(trial_dir() / "metrics.jsonl"),
              ::testing::ContainsRegex(R"("a": ?"NaN", ?"b": ?"Infinity", ?"c": ?"-Infinity")"));
  EXPECT_EQ(Result::open(trial_dir()).metrics.number("c"), -kInfinity);
}

TEST_F(Reports, CarryThousandsOfKeysBetweenSmallOnes) {
  finish([] {
    for (const int keys : {5000, 1, 3000, 0}) {
      Metrics own;
      Metrics expected;
      for (int i = 0; i < keys; ++i) {
        own.set(fmt::format("layer/{:04}", i), sum(i));
        expected.set(fmt::format("layer/{:04}", i), 1.0 * i * world_size());
      }
      EXPECT_TRUE(session::report(own) == expected) << keys;
    }
  });
}

TEST_F(Reports, AReducedKeyThatOneRankLacksIsRefusedByName) {
  const auto train = [] {
    session::report(rank() == world_size() - 1 ? Metrics{} : Metrics{{"loss", mean(1)}});
  };
  if (world_size() == 1) {
    finish(train);
    return;
  }
  EXPECT_THAT(refusal(train),
              AllOf(HasSubstr("\"loss\""), HasSubstr(fmt::format("rank {}", world_size() - 1))));
  EXPECT_EQ(slurp(trial_dir() / "metrics.jsonl"), "");
}

TEST_F(Scans, CountEverySampleOnceEvenWhereARankHasNone) {
  config.datasets = {{"21", Dataset::range(21)}, {"3", Dataset::range(3)}};
  finish([] {
    for (const int size : {21, 3}) {
      double count = 0;
      double total = 0;
      double batches = 0;
      for (const Batch& batch : session::get_dataset_shard(std::to_string(size))->scan(8)) {
        ++batches;
        count += static_cast<double>(batch.size());
        for (const std::int64_t index : batch.indices()) total += static_cast<double>(index);
      }
      const Metrics all =
          session::report({{"n", sum(count)}, {"mean", mean(total / count, count)}});
      EXPECT_EQ(batches, std::ceil(size / 8.0));
      EXPECT_EQ(all.number("n"), size);
      EXPECT_DOUBLE_EQ(all.number("mean"), (size - 1) / 2.0);
    }
  });
}

TEST_F(Scans, AnEmptyDatasetIsRefusedByName) {
  config.datasets["valid"] = Dataset::range(0);
  EXPECT_THAT(refusal([] { ADD_FAILURE() << "train ran"; }), HasSubstr("\"valid\""));
}

}  // namespace
}  // namespace baton::testing
