#include "core/place.hpp"

#include <atomic>

namespace baton::detail {
namespace {

alignas(sizeof(Place)) std::atomic<Place> current{Place{}};

}  // namespace

Place current_place() { return current.load(); }
void set_current_place(Place place) { current.store(place); }

}  // namespace baton::detail
