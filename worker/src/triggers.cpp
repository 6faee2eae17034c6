#include <baton/error.hpp>
#include <baton/triggers.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "core/text.hpp"

namespace baton::detail {

void TriggeredCallback::check_triggers(std::string_view option, const Names& names) {
  std::vector<std::string> triggers;
  for (const char* stage :
       {"epoch", "train_batch", "test_batch", "predict_batch", "train", "test", "predict"}) {
    for (const char* end : {"_begin", "_end"}) triggers.push_back(std::string{stage} + end);
  }
  for (const std::string& name : names.list_) {
    if (std::ranges::count(triggers, name) == 0) {
      throw Refusal(fmt::format("{} has the unknown trigger {}. The triggers are: {}", option,
                                quote(name), quote_list(triggers)));
    }
  }
}

bool TriggeredCallback::has_trigger(std::string_view trigger, const Names& names) {
  return std::ranges::count(names.list_, trigger) != 0;
}

}  // namespace baton::detail
