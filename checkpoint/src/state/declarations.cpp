#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "checkpoint/state/state.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace baton::detail {

std::vector<std::string> shared_declarations(const State& state) {
  std::vector<std::string> lines;
  for (const auto& [name, entry] : StateAccess::entries(state)) {
    if (entry.sharing == Sharing::per_rank) continue;
    const ElementType type = entry.binding.type;
    lines.push_back(
        fmt::format("{} as {} {}{}", quote(name), to_string(entry.sharing),
                    entry.binding.copy_out ? "external " : "",
                    describe(type, is_numeric(type) ? shape_of(name, entry) : Dimensions{})));
  }
  return lines;
}

std::uint64_t digest_of_shared_declarations(const State& state, const EntryVisitor& also) {
  std::uint64_t digest = 0;
  const auto add = [&](auto fact) {
    digest = std::rotl((digest ^ static_cast<std::uint64_t>(fact)) * 0x9E3779B97F4A7C15, 29);
  };
  for (const auto& [name, entry] : StateAccess::entries(state)) {
    if (entry.sharing == Sharing::per_rank) continue;
    const Binding& binding = entry.binding;
    add(checksum(bytes_of(name)));
    add(entry.sharing);
    add(binding.copy_out != nullptr);
    add(binding.type);
    // The extents that `shape_of` gives, without its allocation.
    std::ranges::for_each(entry.shape, add);
    if (entry.shape.empty() && is_numeric(binding.type) && !binding.is_scalar)
      add(count_of(binding));
    if (also) also(name, entry);
  }
  return digest;
}

}  // namespace baton::detail
