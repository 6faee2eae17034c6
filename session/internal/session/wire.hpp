#pragma once

// Messages between ranks, as Boost binary archives. Those are not portable between platforms, which
// is fine within one job; nothing in this form goes to disk.

#include <baton/metrics.hpp>

#include <boost/archive/binary_iarchive.hpp>
#include <boost/archive/binary_oarchive.hpp>
#include <boost/serialization/string.hpp>
#include <boost/serialization/vector.hpp>
#include <streambuf>
#include <string>
#include <string_view>

namespace baton::detail {

using OutArchive = boost::archive::binary_oarchive;
using InArchive = boost::archive::binary_iarchive;

/// Appends to a string, where std::stringbuf would make a copy.
class AppendBuffer final : public std::streambuf {
 public:
  explicit AppendBuffer(std::string& out) : out_(out) {}

 private:
  std::streamsize xsputn(const char* data, std::streamsize size) override {
    out_.append(data, static_cast<std::size_t>(size));
    return size;
  }

  std::string& out_;
};

class ViewBuffer final : public std::streambuf {
 public:
  explicit ViewBuffer(std::string_view in) {
    char* begin = const_cast<char*>(in.data());  // It is only read.
    setg(begin, begin, begin + in.size());
  }
};

inline constexpr unsigned kBareArchive = boost::archive::no_header | boost::archive::no_codecvt;

template <typename T>
void pack(const T& message, std::string& out) {
  AppendBuffer buffer{out};
  OutArchive{buffer, kBareArchive} << message;
}

template <typename T>
T unpack(std::string_view in) {
  ViewBuffer buffer{in};
  T message{};
  InArchive{buffer, kBareArchive} >> message;
  return message;
}

/// The body of a message's `serialize`.
template <typename Archive, typename... Fields>
void fields(Archive& archive, Fields&... all) {
  (archive & ... & all);
}

}  // namespace baton::detail

namespace baton {

void serialize(detail::OutArchive& archive, Metrics& metrics, unsigned version);
void serialize(detail::InArchive& archive, Metrics& metrics, unsigned version);

}  // namespace baton

// Every report carries Metrics, so they go without Boost's per-class bookkeeping.
BOOST_CLASS_IMPLEMENTATION(baton::Metrics, boost::serialization::object_serializable)
BOOST_CLASS_TRACKING(baton::Metrics, boost::serialization::track_never)
