#pragma once

#include <filesystem>
#include <string>

struct Flags {
  std::filesystem::path storage = "runs";
  std::string trial{};
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  int epochs = 12;
  int checkpoint_every = 250;
  int seed = 0;
  int kill_at = 0;
  bool reproducible = false;
};

/// Exits instead of returning: with 0 after --help, and with 2 for a bad flag. One rank prints.
Flags parse_flags(int argc, char** argv);
