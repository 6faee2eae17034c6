#include "run/rank_channel.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "core/process.hpp"

namespace baton::launch {
namespace {

std::vector<std::string> outer_addresses() {
  std::vector<std::string> found;
  ifaddrs* all = nullptr;
  if (::getifaddrs(&all) != 0) return found;
  for (const ifaddrs* one = all; one != nullptr; one = one->ifa_next) {
    if (one->ifa_addr == nullptr || one->ifa_addr->sa_family != AF_INET ||
        (one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) {
      continue;
    }
    std::array<char, INET_ADDRSTRLEN> text{};
    found.emplace_back(::inet_ntop(AF_INET,
                                   &reinterpret_cast<const sockaddr_in*>(one->ifa_addr)->sin_addr,
                                   text.data(), text.size()));
  }
  ::freeifaddrs(all);
  return found;
}

void watch(int events, int socket, void* peer) {
  epoll_event event{.events = EPOLLIN, .data{.ptr = peer}};
  ::epoll_ctl(events, EPOLL_CTL_ADD, socket, &event);
}

/// A host that loses its power closes no connection. This notices within 30 s.
void keep_alive(int socket) {
  const auto set = [socket](int level, int option, int value) {
    ::setsockopt(socket, level, option, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
}

void send_text(int socket, std::string_view text) {
  ::send(socket, text.data(), text.size(), MSG_NOSIGNAL);
}

/// The usual limit of 1,024 is less than a large job has ranks.
bool allow_more_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= limit.rlim_max) return false;
  limit.rlim_cur = std::min(2 * limit.rlim_cur, limit.rlim_max);
  return ::setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

/// Takes as long wherever the two differ.
bool is_same_secret(std::string_view given, std::string_view secret) {
  if (given.size() != secret.size()) return false;
  int difference = 0;
  for (std::size_t i = 0; i < secret.size(); ++i) difference |= given[i] ^ secret[i];
  return difference == 0;
}

}  // namespace

RankChannel::RankChannel(bool is_one_host)
    : invitation_{detail::random_token(), detail::random_token(), detail::host_name()},
      listener_(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
      events_(::epoll_create1(EPOLL_CLOEXEC)) {
  std::vector<std::string> addresses = is_one_host ? std::vector<std::string>{} : outer_addresses();
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(addresses.empty() ? INADDR_LOOPBACK : INADDR_ANY);
  if (addresses.empty()) addresses.emplace_back("127.0.0.1");
  socklen_t size = sizeof address;
  auto* const plain = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_.get(), plain, size) != 0 || ::listen(listener_.get(), SOMAXCONN) != 0 ||
      ::getsockname(listener_.get(), plain, &size) != 0) {
    return;
  }
  invitation_.port = ntohs(address.sin_port);
  invitation_.addresses = std::move(addresses);
  watch(events_.get(), listener_.get(), nullptr);
}

void RankChannel::serve(News& news) {
  std::array<epoll_event, 1024> ready{};
  const int count = std::max(::epoll_wait(events_.get(), ready.data(), ready.size(), 0), 0);
  for (const epoll_event& event : std::span{ready}.first(static_cast<std::size_t>(count))) {
    if (event.data.ptr == nullptr) {
      accept_all();
    } else {
      read(*static_cast<Peer*>(event.data.ptr), news);
    }
  }
  if (count == 0) return;
  const auto too_old = std::chrono::steady_clock::now() - std::chrono::seconds{10};
  peers_.remove_if([&](const Peer& peer) {
    return !peer.rank && (peer.socket.get() < 0 || peer.since < too_old);
  });
}

void RankChannel::accept_all() {
  for (int i = 0; i < 256; ++i) {
    const int socket = ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0) {
      if (errno == EMFILE && !allow_more_descriptors()) listener_.reset();
      return;
    }
    keep_alive(socket);
    peers_.emplace_back().socket.reset(socket);
    watch(events_.get(), socket, &peers_.back());
  }
}

void RankChannel::read(Peer& peer, News& news) {
  constexpr std::size_t kLongestLine = 1024;
  std::array<char, kLongestLine> bytes{};
  for (bool stays = true; stays;) {
    const auto count = ::recv(peer.socket.get(), bytes.data(), bytes.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) break;
    peer.unread.append(bytes.data(), static_cast<std::size_t>(count));
    for (auto end = peer.unread.find('\n'); stays && end != std::string::npos;
         end = peer.unread.find('\n')) {
      stays = take_line(peer, peer.unread.substr(0, end), news);
      peer.unread.erase(0, end + 1);
    }
    stays = stays && peer.unread.size() <= kLongestLine;
  }
  peer.socket.reset();
  peer.is_rescuing = false;
  if (peer.has_joined) --open_ranks_;
  if (peer.has_joined && !peer.exit_code && !news.ending) has_lost_rank_ = true;
}

bool RankChannel::take_line(Peer& peer, const std::string& line, News& news) {
  if (!peer.rank) {
    const auto greeting = detail::Greeting::decode(line);
    if (!is_same_secret(greeting.password, invitation_.password)) return false;
    peer.rank = greeting;
    send_text(peer.socket.get(), invitation_.answer + standing_orders_);
  } else if (!std::exchange(peer.has_joined, true)) {
    ++open_ranks_;
    has_had_ranks_ = true;
  } else if (const auto event = detail::RunEvent::decode(line)) {
    if (event->kind == detail::RunEvent::Kind::exited)
      peer.exit_code = static_cast<std::uint8_t>(event->number);
    if (event->kind == detail::RunEvent::Kind::rescuing) peer.is_rescuing = true;
    news.take(*event);
  }
  return true;
}

bool RankChannel::is_any_rescuing() const {
  return std::ranges::any_of(peers_, &Peer::is_rescuing);
}

Hosts RankChannel::hosts() const {
  std::map<std::string, int> counts;
  for (const Peer& peer : peers_) {
    if (peer.rank && peer.has_joined) ++counts[peer.rank->host];
  }
  Hosts hosts;
  for (const auto& [host, count] : counts) hosts.push_back({host, count});
  return hosts;
}

void RankChannel::send(detail::RankOrder order, const std::string& line) {
  using enum detail::RankOrder;
  const std::string text = static_cast<char>(order) + line;
  if (order == stop || order == terminate || order == go) {
    if (standing_orders_.ends_with(text)) return;
    standing_orders_ += text;
  }
  for (const Peer& peer : peers_) {
    if (peer.rank) send_text(peer.socket.get(), text);
  }
}

/// A closed socket is not enough: the rank may have become another program, or a script around it
/// may have work left.
bool RankChannel::has_ended(const Peer& peer, const std::string& machine) {
  if (!peer.rank || peer.rank->task == 0) return false;
  if (peer.rank->machine == machine) return !detail::inspect_process(peer.rank->task);
  return peer.exit_code && peer.rank->task == peer.rank->process;
}

std::optional<int> RankChannel::exit_code(std::int64_t world_size) const {
  if (open_ranks_ > 0 || world_size == 0) return std::nullopt;
  const std::string machine = detail::machine_id();
  std::set<std::pair<std::string, int>> tasks;
  int code = 0;
  for (const Peer& peer : peers_) {
    if (!peer.rank || !peer.has_joined) continue;
    if (!has_ended(peer, machine)) return std::nullopt;
    tasks.emplace(peer.rank->machine, peer.rank->task);
    code = std::max(code, peer.exit_code.value_or(1));
  }
  return std::ssize(tasks) >= world_size ? std::optional{code} : std::nullopt;
}

}  // namespace baton::launch
