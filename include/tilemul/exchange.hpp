#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "tilemul/types.hpp"

namespace tilemul {

/// The interface through which a DistributedMatrix passes messages between ranks. mpi.hpp has an
/// implementation for MPI.
class Exchange {
 public:
  /// A buffer to send to `rank`, or to receive from it. `rank` is never the calling rank, and the
  /// buffer is never empty.
  struct Message {
    int rank;
    std::span<std::byte> bytes;
  };

  Exchange() = default;
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() = default;

  /// The number of this rank, from 0.
  [[nodiscard]] virtual int rank() const = 0;
  /// How many ranks there are.
  [[nodiscard]] virtual int ranks() const = 0;
  /// The most bytes in one message. The library splits longer ones.
  [[nodiscard]] virtual Index longest_message() const { return Index{1} << 30; }

  /// Collective: replaces each value by its maximum over all ranks.
  virtual void maximum(std::span<Index> values) = 0;
  /// Collective: sends `sent[r]` to each rank r, and stores the value from rank r in `received[r]`.
  virtual void all_to_all(std::span<const Index> sent, std::span<Index> received) = 0;
  /// Starts the transfers, and returns at once. Between two ranks, sends and receives are matched
  /// in the order of these lists.
  virtual void start(std::span<const Message> sends, std::span<const Message> receives) = 0;
  /// Returns when all transfers that were started have finished.
  virtual void wait() = 0;
};

/// Collective: calls `work`, if given, and makes sure that it succeeded on every rank. If it throws
/// on any rank, or if the ranks pass different `action`s, all ranks throw an error that gives the
/// rank and the cause. The error also reaches ranks that are waiting in a call of a
/// DistributedMatrix on the same exchange.
void agree(Exchange& exchange, std::string_view action, const std::function<void()>& work = {});

}  // namespace tilemul
