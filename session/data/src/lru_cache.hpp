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
  class Partition {
   public:
    explicit Partition(LruCache& cache) : cache_(cache) {}
    Partition(const Partition&) = delete;
    Partition& operator=(const Partition&) = delete;
    ~Partition() { cache_.drop_all_of(this); }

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

  /// Adds to the budget for as long as the result lives.
  [[nodiscard]] std::shared_ptr<void> reserve(std::int64_t more) {
    const std::scoped_lock lock{mutex_};
    room_ += more;
    return {this, [more](LruCache* cache) {
              const std::scoped_lock again{cache->mutex_};
              cache->room_ -= more;
            }};
  }

 private:
  using Key = std::pair<std::uintptr_t, std::int64_t>;

  struct Entry {
    Key key;
    std::int64_t cost;
    Pointer value;
  };

  using Index = std::map<Key, typename std::list<Entry>::iterator>;

  Pointer find(const Key& key) {
    const std::scoped_lock lock{mutex_};
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    return found->second->value;
  }

  // These two destroy what they drop only once they have unlocked, as that may wait for the GIL.

  void put(const Entry& entry) {
    std::list<Entry> dropped;
    const std::scoped_lock lock{mutex_};
    if (index_.contains(entry.key)) return;
    while (room_ < entry.cost && !index_.empty())
      drop(index_.find(newest_first_.back().key), dropped);
    newest_first_.push_front(entry);
    index_.emplace(entry.key, newest_first_.begin());
    room_ -= entry.cost;
  }

  void drop_all_of(const Partition* partition) {
    const auto owner = reinterpret_cast<std::uintptr_t>(partition);
    std::list<Entry> dropped;
    const std::scoped_lock lock{mutex_};
    auto item = index_.lower_bound({owner, std::numeric_limits<std::int64_t>::min()});
    while (item != index_.end() && item->first.first == owner) drop(item++, dropped);
  }

  void drop(typename Index::iterator item, std::list<Entry>& dropped) {
    room_ += item->second->cost;
    dropped.splice(dropped.end(), newest_first_, item->second);
    index_.erase(item);
  }

  std::mutex mutex_;
  std::int64_t room_;
  std::list<Entry> newest_first_;
  Index index_;
};

}  // namespace baton::detail
