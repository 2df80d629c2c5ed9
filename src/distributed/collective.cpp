#include "distributed/collective.hpp"

#include <algorithm>
#include <utility>

namespace tilemul {
namespace distributed {

void Collective::commit(std::string_view action) {
  is_awaited_ = false;
  check_agreement(exchange_, action);
}

void Collective::agree(std::string_view action) {
  commit(action);
  is_awaited_ = true;
}

void Collective::maximum(std::span<Index> values) {
  commit("a step of a set-up");
  exchange_.maximum(values);
  is_awaited_ = true;
}

std::vector<Index> Collective::broadcast(std::vector<Index> values, int root) {
  if (rank() != root) std::ranges::fill(values, kNoValue);
  maximum(values);
  return values;
}

std::vector<Index> Collective::gather_all(const std::vector<Index>& values) {
  std::vector<Index> all(values.size() * ranks(), kNoValue);
  std::ranges::copy(values, all.begin() + std::ssize(values) * rank());
  maximum(all);
  return all;
}

Mail Collective::deliver(Mail outgoing) {
  std::vector<Index> sent(ranks());
  std::vector<Index> received(ranks());
  for (int other = 0; other < ranks(); ++other) sent[other] = std::ssize(outgoing[other]);
  commit("a step of a set-up");
  exchange_.all_to_all(sent, received);
  is_awaited_ = true;

  const auto both = std::make_shared<std::pair<Mail, Mail>>(std::move(outgoing), ranks());
  auto& [out, in] = *both;
  Messages messages{.memory = both};
  in[rank()] = std::move(out[rank()]);
  for (int other = 0; other < ranks(); ++other) {
    if (other == rank()) continue;
    in[other].resize(received[other]);
    add(messages.sends, other, std::as_writable_bytes(std::span(out[other])));
    add(messages.receives, other, std::as_writable_bytes(std::span(in[other])));
  }
  agree();
  transfer(messages);
  return std::move(in);
}

void Collective::add(std::vector<Exchange::Message>& list, int rank,
                     std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const Index piece = std::min(std::ssize(bytes), exchange_.longest_message());
    list.push_back({rank, bytes.first(piece)});
    bytes = bytes.subspan(piece);
  }
}

Index Collective::transfer(const Messages& messages, const std::function<void()>& meanwhile) {
  const bool was_awaited = std::exchange(is_awaited_, false);
  std::exception_ptr failure;
  try {
    exchange_.start(messages.sends, messages.receives);
    try {
      if (meanwhile) meanwhile();
    } catch (...) {
      failure = std::current_exception();
    }
    exchange_.wait();
  } catch (...) {
    // Leak the buffers: an engine that failed or was interrupted may still write to them.
    static_cast<void>(new std::shared_ptr(messages.memory));  // NOLINT(*NewDeleteLeaks)
    throw;
  }
  is_awaited_ = was_awaited;
  if (failure) std::rethrow_exception(failure);
  Index bytes = 0;
  for (const Exchange::Message& message : messages.sends) bytes += std::ssize(message.bytes);
  return bytes;
}

}  // namespace distributed

void agree(Exchange& exchange, std::string_view action, const std::function<void()>& work) {
  distributed::Collective::run(exchange, [&](distributed::Collective& collective) {
    if (work) work();
    collective.commit(action);
  });
}

}  // namespace tilemul
