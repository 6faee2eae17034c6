#include "checkpoint/format/shared_params.hpp"

#include <bit>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <string>

#include "core/json.hpp"

namespace baton::detail {
namespace {

/// The params that someone holds, by their JSON. Metrics would not do as a key: NaN equals nothing.
class ParamsInUse {
 public:
  /// It is never destroyed, since a tracker's thread can outlive `main`.
  static ParamsInUse& all() {
    static ParamsInUse& in_use = *new ParamsInUse;
    return in_use;
  }

  std::shared_ptr<const Metrics> find(std::string_view text) {
    const std::scoped_lock lock{mutex_};
    const auto found = by_text_.find(text);
    return found != by_text_.end() ? found->second.lock() : nullptr;
  }

  void add(std::string_view text, const std::shared_ptr<const Metrics>& params) {
    const std::scoped_lock lock{mutex_};
    if (std::has_single_bit(by_text_.size())) {  // Seldom, since it visits them all.
      std::erase_if(by_text_, [](const auto& entry) { return entry.second.expired(); });
    }
    by_text_[std::string{text}] = params;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Metrics>, std::less<>> by_text_;
};

}  // namespace

SharedParams::SharedParams(const Metrics& params) {
  if (params.empty()) return;
  const std::string text = to_json_text(params);
  params_ = ParamsInUse::all().find(text);
  if (params_) return;
  params_ = std::make_shared<const Metrics>(params);
  ParamsInUse::all().add(text, params_);
}

SharedParams SharedParams::parse(std::string_view text) {
  SharedParams shared;
  shared.params_ = ParamsInUse::all().find(text);
  if (shared.params_) return shared;
  shared = metrics_from_json(parse_json(text));
  if (shared.params_) ParamsInUse::all().add(text, shared.params_);  // It may be spelled otherwise.
  return shared;
}

SharedParams::operator const Metrics&() const {
  static const Metrics none;
  return params_ ? *params_ : none;
}

}  // namespace baton::detail
