#pragma once

// One collective operation, in which no rank is left waiting for one that has failed.
//
// Before each message, once they have the memory for it, the ranks *agree*: they check that none
// has failed. A rank that fails joins an agreement at once, which matches the others' next one.

#include <memory>
#include <vector>

#include "distributed/agreement.hpp"

namespace tilemul::distributed {

/// One list for each rank, to send or as received.
using Mail = std::vector<std::vector<std::int32_t>>;

struct Messages {
  std::vector<Exchange::Message> sends{};
  std::vector<Exchange::Message> receives{};
  /// Keeps the messages' buffers alive.
  std::shared_ptr<const void> memory{};
};

class Collective {
 public:
  /// Calls body(collective). Whatever it throws before commit() is thrown on all ranks.
  template <class Body>
  static void run(Exchange& exchange, const Body& body) {
    Collective collective(exchange);
    try {
      body(collective);
    } catch (...) {
      if (collective.is_awaited_) share_failure(exchange, std::current_exception());
      throw;
    }
    if (collective.is_awaited_) collective.commit();
  }

  [[nodiscard]] Exchange& exchange() const { return exchange_; }
  [[nodiscard]] int rank() const { return exchange_.rank(); }
  [[nodiscard]] int ranks() const { return exchange_.ranks(); }

  /// `action` completes "rank 1 asks for …".
  void agree(std::string_view action = "a step of a set-up");
  /// The last agreement. What follows must not fail.
  void commit(std::string_view action = "the end of a set-up");

  /// Every rank passes the same number of values, and gets the root's.
  std::vector<Index> broadcast(std::vector<Index> values, int root);
  /// Every rank passes the same number of values, and gets everyone's, in rank order.
  std::vector<Index> gather_all(const std::vector<Index>& values);
  Mail deliver(Mail outgoing);

  /// Appends a message, in as many pieces as the engine needs.
  void add(std::vector<Exchange::Message>& list, int rank, std::span<std::byte> bytes) const;
  /// Must directly follow an agreement. Returns the bytes sent.
  Index transfer(const Messages& messages, const std::function<void()>& meanwhile = {});

 private:
  explicit Collective(Exchange& exchange) : exchange_(exchange) {}
  void maximum(std::span<Index> values);

  Exchange& exchange_;
  /// Whether other ranks will wait for this one. It is false during communication, when an error
  /// has either been shared already or comes from the engine itself.
  bool is_awaited_ = true;
};

}  // namespace tilemul::distributed
