#include "supervisor_dial.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <deque>

#include "core/process.hpp"
#include "core/subprocess.hpp"

namespace baton::detail {
namespace {

using namespace std::chrono_literals;

int open_socket() { return ::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

bool is_own_address(sockaddr_in address) {
  address.sin_port = 0;
  const Descriptor probe{open_socket()};
  return ::bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

void start_calls(const Invitation& invitation, std::deque<Descriptor>& calls) {
  for (const std::string& text : invitation.addresses) {
    sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(invitation.port), .sin_addr{}, .sin_zero{}};
    if (::inet_pton(AF_INET, text.c_str(), &address.sin_addr) != 1) continue;
    // Hosts share some addresses, such as Docker's. A stranger here must not get the password.
    if (invitation.network != Invitation::own_network() && is_own_address(address)) continue;
    const int socket = calls.emplace_back(open_socket()).get();
    if (::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
        errno != EINPROGRESS) {
      calls.pop_back();
    }
  }
}

bool shake_hands(int socket, const std::string& greeting, const Invitation& invitation) {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::fcntl(socket, F_SETFL, 0);
  if (::send(socket, greeting.data(), greeting.size(), MSG_NOSIGNAL) != std::ssize(greeting))
    return false;
  pollfd request{socket, POLLIN, 0};
  // On its own host it can be no stranger, so one that does not answer is suspended, as by Ctrl-Z.
  const int patience = invitation.host == host_name() ? -1 : 3000;
  while (::poll(&request, 1, patience) < 0 && errno == EINTR) continue;
  std::string heard(invitation.answer.size(), '\0');
  return ::recv(socket, heard.data(), heard.size(), MSG_DONTWAIT) > 0 &&
         heard == invitation.answer && ::send(socket, "\n", 1, MSG_NOSIGNAL) == 1;
}

}  // namespace

int dial_supervisor(const Invitation& invitation, const Greeting& greeting) {
  std::deque<Descriptor> calls;
  start_calls(invitation, calls);
  std::vector<pollfd> waiting;
  waiting.reserve(calls.size());
  for (const Descriptor& call : calls) waiting.push_back({call.get(), POLLOUT, 0});

  const auto deadline = std::chrono::steady_clock::now() + 2s;
  while (!waiting.empty() && std::chrono::steady_clock::now() < deadline) {
    if (::poll(waiting.data(), waiting.size(), 100) <= 0) continue;
    for (const pollfd& call : waiting) {
      if (call.revents == POLLOUT && shake_hands(call.fd, greeting.encode(), invitation))
        return ::fcntl(call.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    }
    std::erase_if(waiting, [](const pollfd& call) { return call.revents != 0; });
  }
  return -1;
}

}  // namespace baton::detail
