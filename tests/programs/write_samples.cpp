// Writes checkpoints of three simulated ranks into the trial folder that its argument names, with
// every kind of value, for tests that read them with other tools.

#include <baton/serialization.hpp>

#include <array>
#include <limits>
#include <numeric>
#include <random>

#include "support/checkpoints.hpp"

namespace {

using namespace std::string_literals;
constexpr std::size_t kRanks = 3;

template <typename T>
std::vector<T> counting(std::size_t count, T from = 0) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), from);
  return values;
}

template <typename... Numbers>
void add_extremes(baton::State& state) {
  const auto add = [&]<typename T>(T /*unused*/) {
    static constexpr std::array kValues{std::numeric_limits<T>::lowest(),
                                        std::numeric_limits<T>::max()};
    const std::string name{to_string(baton::detail::element_type_of<T>)};
    state.replicated("arrays/" + name, kValues).replicated("scalars/" + name, kValues[1]);
  };
  (add(Numbers{}), ...);
}

/// Every bit pattern, and what Baton takes each for.
template <typename Narrow>
void add_narrow_floats(baton::State& state, const std::string& name) {
  static std::vector<Narrow> narrow;
  static std::vector<float> wide;
  for (const std::uint16_t bits : counting<std::uint16_t>(65536)) {
    wide.push_back(narrow.emplace_back(Narrow{bits}).to_float());
  }
  state.replicated(name + "/all", narrow).replicated(name + "/as_float", wide);
}

struct Best {
  double loss = std::numeric_limits<double>::quiet_NaN();
  int step = 42;

  void serialize(auto& archive, unsigned /*version*/) { archive & loss & step; }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  baton::State shared;
  add_extremes<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
               std::uint16_t, std::uint32_t, std::uint64_t, float, double, long double>(shared);
  add_narrow_floats<baton::Float16>(shared, "float16");
  add_narrow_floats<baton::BFloat16>(shared, "bfloat16");

  const std::vector flags{true, false, true};
  const std::string empty;
  const std::string with_nul = "a\0b"s;
  std::string text = "the first save's longer text";
  std::minstd_rand engine{2000000000};
  const std::uniform_int_distribution die{1, 6};
  const Best best;
  const auto device = baton::external<float>(
      6, [](std::span<float> to) { std::iota(to.begin(), to.end(), 0.0F); }, nullptr);
  const auto matrix = counting<std::int32_t>(4201 * 2003);
  shared.replicated("flags", flags)
      .replicated("empty", std::span<const float>{}, {0, 4})
      .replicated("text/empty", empty)
      .replicated("text/with_nul", with_nul)
      .replicated("text/changing", text)
      .replicated("engine", engine)
      .replicated("die", die)
      .replicated("best", best)
      .replicated("device", device, {2, 3})
      .replicated("split/100%b é", matrix, {4201, 2003});

  const auto numbers = counting<std::int32_t>(300001);
  std::vector<baton::State> states(kRanks, shared);
  for (std::size_t rank = 0; rank < kRanks; ++rank) {
    const std::size_t begin = numbers.size() * rank / kRanks;
    const std::size_t end = numbers.size() * (rank + 1) / kRanks;
    const std::span all{numbers};
    states[rank]
        .sharded("sharded", all.subspan(begin, end - begin), {begin, all.size()})
        .per_rank("own/scalar", numbers[rank])
        .per_rank("own/array", all.subspan(rank, rank == 1 ? 300000 : 2));
  }

  baton::testing::CheckpointWriter writer{argv[1]};
  writer.save(states, {{"note", text}});
  text = "héllo";
  engine.seed(7);
  writer.save(states, {{"loss", best.loss}, {"eval/accuracy", 0.5}});

  // With no large array, slices stay in state.h5.
  std::vector<baton::State> small(kRanks);
  for (std::size_t rank = 0; rank < kRanks; ++rank) {
    small[rank].sharded("sharded", std::span{numbers}.subspan(2 * rank, 2), {2 * rank, 2 * kRanks});
  }
  writer.save(small);
}
