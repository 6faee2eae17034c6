#include <baton/error.hpp>
#include <baton/image_table_callback.hpp>
#include <baton/session.hpp>

#include <fmt/core.h>

#include <utility>

#include "core/images/picture.hpp"

namespace baton {

ImageTableCallback::ImageTableCallback(ImageTableOptions options) : options_(std::move(options)) {
  if (!options_.predict) {
    throw Refusal("an ImageTableCallback needs .predict, the function that returns its table");
  }
  check_triggers("log_on", options_.log_on);
  detail::check_loggable(options_.key, ImageTable{});  // Now, and not after an epoch of training.
}

std::string ImageTableCallback::name() const {
  return fmt::format("ImageTableCallback({})", options_.key);
}

void ImageTableCallback::handle(Trainer& trainer, std::string_view trigger) {
  if (!has_trigger(trigger, options_.log_on)) return;
  session::log_table(options_.key, options_.predict(trainer));
  awaits_report_ = true;
}

}  // namespace baton
