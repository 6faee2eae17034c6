#include "flags.hpp"

#include <fmt/format.h>
#include <mpi.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdlib>
#include <iostream>
#include <limits>

namespace {

/// Every rank has the same flags and so the same complaint. Only MPI knows which should voice it.
[[noreturn]] void explain_and_exit(const CLI::App& app, const CLI::ParseError& error) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) app.exit(error);
  std::cout.flush();
  MPI_Finalize();
  std::exit(error.get_exit_code() == 0 ? 0 : 2);
}

/// CLI11 alone would read 010 as eight, and an empty value as zero.
CLI::Validator whole_number_from(int least) {
  const auto check = [least](std::string& text) -> std::string {
    int value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || end != text.data() + text.size() || value < least) {
      return fmt::format("\"{}\" is not a whole number from {} to {}", text, least,
                         std::numeric_limits<int>::max());
    }
    text = std::to_string(value);
    return {};
  };
  return {check, ""};
}

}  // namespace

Flags parse_flags(int argc, char** argv) {
  Flags flags;
  CLI::App app{"Trains a classifier on Fashion-MNIST. Run it again to resume it.",
               "baton-fashion-mnist"};
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--storage", flags.storage, "The folder that holds the runs");
  app.add_option("--trial", flags.trial, "A name that keeps this run apart from others");
  app.add_option("--data", flags.data, "The folder of the four IDX files, gzipped or not");
  app.add_option("--epochs", flags.epochs, "A higher number extends a finished run")
      ->transform(whole_number_from(1));
  app.add_option("--checkpoint-every", flags.checkpoint_every,
                 "Steps between checkpoints; each epoch also ends with one")
      ->transform(whole_number_from(1));
  app.add_option("--seed", flags.seed, "Fixes the first weights and the order of the data")
      ->transform(whole_number_from(0));
  app.add_option("--kill-at", flags.kill_at,
                 "Kills a rank in this step of a new run, to show a recovery")
      ->transform(whole_number_from(0));
  app.add_flag("--reproducible", flags.reproducible,
               "The same weights, to the bit, on any number of ranks");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    explain_and_exit(app, error);
  }
  return flags;
}
