#include <fmt/core.h>

#include <array>

#include "checkpoint/state/state.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

struct Declaration {
  const std::string& name;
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
    visit(Declaration{name, entry.sharing, binding.copy_out != nullptr, binding.type,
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

std::uint64_t digest_of_shared_declarations(const State& state) {
  Checksummer checksummer;
  for_each_shared(state, [&](const Declaration& entry) {
    const std::array<std::int64_t, 5> facts{
        std::ssize(entry.name), static_cast<std::int64_t>(entry.sharing), entry.is_external ? 1 : 0,
        static_cast<std::int64_t>(entry.type), std::ssize(entry.shape)};
    checksummer.add(std::as_bytes(std::span{facts}));
    checksummer.add(bytes_of(entry.name));
    checksummer.add(std::as_bytes(std::span{entry.shape}));
  });
  return checksummer.finish();
}

}  // namespace baton::detail
