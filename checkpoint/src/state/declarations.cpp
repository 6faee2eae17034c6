#include <fmt/core.h>

#include <bit>

#include "checkpoint/state/state.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

struct Declaration {
  const std::string& name;
  const StateEntry& source;
  Sharing sharing;
  bool is_external;
  ElementType type;
  Dimensions shape;
};

template <typename Visit>
void for_each_shared(const State& state, const Visit& visit) {
  for (const auto& [name, entry] : StateAccess::entries(state)) {
    if (entry.sharing == Sharing::per_rank) continue;
    const Binding& binding = entry.binding;
    visit(Declaration{name, entry, entry.sharing, binding.copy_out != nullptr, binding.type,
                      is_numeric(binding.type) ? shape_of(name, entry) : Dimensions{}});
  }
}

}  // namespace

std::vector<std::string> shared_declarations(const State& state) {
  std::vector<std::string> lines;
  for_each_shared(state, [&](const Declaration& entry) {
    lines.push_back(fmt::format("{} as {} {}{}", quote(entry.name), to_string(entry.sharing),
                                entry.is_external ? "external " : "",
                                describe(entry.type, entry.shape)));
  });
  return lines;
}

std::uint64_t digest_of_shared_declarations(const State& state, const EntryVisitor& also) {
  std::uint64_t digest = 0;
  const auto add = [&](std::uint64_t fact) {
    digest = std::rotl((digest ^ fact) * 0x9E3779B97F4A7C15, 29);
  };
  for_each_shared(state, [&](const Declaration& entry) {
    add(checksum(bytes_of(entry.name)));
    add(static_cast<std::uint64_t>(entry.sharing));
    add(entry.is_external ? 1 : 0);
    add(static_cast<std::uint64_t>(entry.type));
    add(checksum(std::as_bytes(std::span{entry.shape})));
    if (also) also(entry.name, entry.source);
  });
  return digest;
}

}  // namespace baton::detail
