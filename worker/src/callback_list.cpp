#include "callback_list.hpp"

#include <baton/error.hpp>

#include <boost/core/demangle.hpp>
#include <set>
#include <typeinfo>

#include "core/log.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace baton {

std::string Callback::name() const {
  // The name is stored in checkpoints, so it leaves out namespaces and template arguments, which
  // differ between compilers and change when code moves.
  std::string name;
  int depth = 0;
  for (const char c : boost::core::demangle(typeid(*this).name())) {
    if (c == '<') ++depth;
    if (depth == 0) name += c;
    if (c == '>') --depth;
  }
  return name.substr(name.rfind(':') + 1);
}

namespace detail {

void CallbackList::add(std::shared_ptr<Callback> callback) {
  if (!callback) throw Refusal("Trainer::add_callback got a null pointer");
  const Callback& added = *callback;
  const auto is_same = [&](const auto& pointer) {
    const Callback& other = *pointer;
    // Two that were given names of their own are meant to be two.
    return typeid(other) == typeid(added) && other.name() == added.name();
  };
  if (std::ranges::any_of(callbacks_, is_same) && current_place().rank == 0) {
    log(LogLevel::warning, "the Trainer gets a second {}, and will run both. Its callbacks are: {}",
        quote(added.name()), quote_list(names()));
  }
  callbacks_.push_back(std::move(callback));
}

std::vector<std::string> CallbackList::names() const {
  std::vector<std::string> names(callbacks_.size());
  std::ranges::transform(callbacks_, names.begin(), &Callback::name);
  return names;
}

void CallbackList::add_states(State& state) const {
  std::set<std::string> taken;
  for (const auto& callback : callbacks_) {
    const State own = callback->state();
    if (own.empty()) continue;
    if (!taken.insert(callback->name()).second) {
      throw Refusal(
          fmt::format("two callbacks that have state are both named {}. Give one another name().",
                      quote(callback->name())));
    }
    state.include("callbacks/" + callback->name(), own);
  }
}

}  // namespace detail
}  // namespace baton
