#include "trial/journal_reader.hpp"
#include "worker/toy.hpp"

namespace baton::testing::toy {
namespace {

class ImageTables : public ToyTest {
 protected:
  ImageTables() {
    options.evaluate_step = measure;
    options.evaluations = {{.dataset = "valid"}};
  }

  /// Its hook is collective, and gives a row for each rank.
  static ImageTableCallback tables(Names log_on = "test_end", std::string key = "predictions") {
    const auto predict = [](Trainer& /*trainer*/) {
      ImageTable table{.columns = {"truth", "guess"}};
      for (const float value : session::all_gather(std::array{0.5F})) {
        const Image dot{std::array{value}, {1, 1}};
        table.rows.push_back({dot, dot});
      }
      return table;
    };
    return ImageTableCallback{{predict, std::move(key), std::move(log_on)}};
  }

  /// A metric's values, from the reports that have a table.
  [[nodiscard]] Reals beside_tables(std::string_view key, std::size_t tables_each = 1) const {
    Reals values;
    std::istringstream lines{text_from(0, rank() == 0 ? slurp(trial_dir() / "metrics.jsonl") : "")};
    for (std::string text; std::getline(lines, text);) {
      const detail::JournalLine line = detail::parse_journal_line(text).value();
      if (line.images.empty()) continue;
      EXPECT_THAT(line.images, SizeIs(tables_each));
      EXPECT_THAT(line.images[0].columns, ElementsAre("truth", "guess"));
      EXPECT_THAT(line.images[0].rows, SizeIs(world_size()));
      values.push_back(line.metrics.contains(key) ? line.metrics.number(key) : kNotANumber);
    }
    return values;
  }
};

TEST_F(ImageTables, GoWithTheReportOfEachEvaluationAndAddNone) {
  options.default_callbacks = true;
  options.evaluations[0].every_steps = 2;
  finish([&] {
    Trainer trainer{options};
    trainer.add_callback(tables());
    trainer.run();
  });
  EXPECT_THAT(beside_tables("step"), ElementsAre(2, 3, 4, 6));
  EXPECT_THAT(beside_tables("valid/indices"), ElementsAre(15, 15, 15, 15));
  EXPECT_THAT(journal(), SizeIs(4));
}

TEST_F(ImageTables, OneThatNoReportWouldFollowGetsItsOwn) {
  reporting = {};
  finish(attempt_with(tables("train_end")));
  EXPECT_THAT(beside_tables("step"), ElementsAre(6));
  EXPECT_THAT(series("step"), ElementsAre(3, 6, 6));
}

TEST_F(ImageTables, SeveralCanBeAddedAtAResume) {
  reporting = {};
  finish(attempt());
  options.batches.epochs = 3;
  const std::string log = log_of(attempt_with(tables("test_end", "a"), tables("epoch_end", "b")));
  EXPECT_THAT(log, ::testing::Not(HasSubstr("warning")));
  EXPECT_THAT(beside_tables("step", 2), ElementsAre(9));
}

TEST_F(ImageTables, WrongOptionsAreRefusedAtOnce) {
  EXPECT_THAT([] { tables("eval_end"); },
              ThrowsMessage<Refusal>(HasSubstr("log_on has the unknown trigger \"eval_end\"")));
  EXPECT_THAT([] { tables("test_end", "\xff"); }, ThrowsMessage<Refusal>(HasSubstr("UTF-8")));
  EXPECT_THAT([] { return ImageTableCallback{ImageTableOptions{}}; },
              ThrowsMessage<Refusal>(HasSubstr("needs .predict")));
}

}  // namespace
}  // namespace baton::testing::toy
