#pragma once

#include <cstdint>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace baton::detail {

/// Keeps the values last used, of any number of owners, within one budget. Thread-safe. A value
/// that is dropped lives on while someone uses it.
template <typename Value>
class LruCache {
 public:
  using Pointer = std::shared_ptr<Value>;

  /// One owner's values, which leave the cache with it.
  class Share {
   public:
    explicit Share(LruCache& cache) : cache_(cache) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { cache_.drop_all_of(this); }

    /// Calls `make`, with no lock held, if the value is not there.
    template <typename Make>
    [[nodiscard]] Pointer get(std::int64_t index, std::int64_t cost, const Make& make) const {
      const Key key{reinterpret_cast<std::uintptr_t>(this), index};
      Pointer value = cache_.find(key);
      if (!value) {
        value = make();
        cache_.put({key, cost, value});
      }
      return value;
    }

   private:
    LruCache& cache_;
  };

  explicit LruCache(std::int64_t budget) : room_(budget) {}

 private:
  using Key = std::pair<std::uintptr_t, std::int64_t>;

  struct Entry {
    Key key;
    std::int64_t cost;
    Pointer value;
  };

  using Places = std::map<Key, typename std::list<Entry>::iterator>;

  Pointer find(const Key& key) {
    const std::scoped_lock lock{mutex_};
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    return found->second->value;
  }

  void put(const Entry& entry) {
    const std::scoped_lock lock{mutex_};
    if (places_.contains(entry.key)) return;
    while (room_ < entry.cost && !places_.empty()) drop(places_.find(newest_first_.back().key));
    newest_first_.push_front(entry);
    places_.emplace(entry.key, newest_first_.begin());
    room_ -= entry.cost;
  }

  void drop_all_of(const Share* share) {
    const auto owner = reinterpret_cast<std::uintptr_t>(share);
    const std::scoped_lock lock{mutex_};
    auto place = places_.lower_bound({owner, std::numeric_limits<std::int64_t>::min()});
    while (place != places_.end() && place->first.first == owner) drop(place++);
  }

  void drop(typename Places::iterator place) {
    room_ += place->second->cost;
    newest_first_.erase(place->second);
    places_.erase(place);
  }

  std::mutex mutex_;
  std::int64_t room_;
  std::list<Entry> newest_first_;
  Places places_;
};

}  // namespace baton::detail
