#include "distributed/agreement.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <new>
#include <vector>

#include "support/messages.hpp"

namespace tilemul::distributed {
namespace {

enum class Kind { foreign, plain, shape, dtype, pattern, argument, file };

struct Outcome {
  /// The lowest rank that failed, or the number of ranks if none did.
  int first_failed;
  bool is_unanimous;
};

// FNV-1a, which is the same on every rank, whatever library it was built with.
Index fingerprint(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return static_cast<Index>(hash >> 1);
}

Outcome vote(Exchange& exchange, bool has_failed, Index action) {
  std::array<Index, 3> words{has_failed ? exchange.ranks() - exchange.rank() : 0, action, -action};
  exchange.maximum(words);
  return {exchange.ranks() - static_cast<int>(words[0]), words[1] == -words[2]};
}

// A message for other ranks. It lives on the stack, since the failure may be a lack of memory.
class Notice {
 public:
  Notice(Kind kind, std::string_view text) {
    words_[0] = static_cast<Index>(kind);
    std::size_t length = std::min(text.size(), kLongest);
    // Do not cut inside a UTF-8 character.
    while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;
    std::copy_n(text.begin(), length, words_.begin() + 1);
  }

  void take_from(int rank, Exchange& exchange) {
    if (exchange.rank() != rank) words_.fill(kNoValue);
    exchange.maximum(words_);
  }

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(words_[0]); }
  [[nodiscard]] std::string text() const {
    return {words_.begin() + 1, std::find(words_.begin() + 1, words_.end(), 0)};
  }

 private:
  static constexpr std::size_t kLongest = 1023;
  std::array<Index, kLongest + 1> words_{};
};

Notice notice_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const ShapeError& error) {
    return {Kind::shape, error.what()};
  } catch (const DTypeError& error) {
    return {Kind::dtype, error.what()};
  } catch (const PatternError& error) {
    return {Kind::pattern, error.what()};
  } catch (const ArgumentError& error) {
    return {Kind::argument, error.what()};
  } catch (const FileError& error) {
    return {Kind::file, error.what()};
  } catch (const Error& error) {
    return {Kind::plain, error.what()};
  } catch (const std::bad_alloc&) {
    return {Kind::foreign, "out of memory"};
  } catch (const std::exception& error) {
    return {Kind::foreign, error.what()};
  } catch (...) {
    return {Kind::foreign, "an exception of an unknown type"};
  }
}

[[noreturn]] void raise(const Notice& notice, int rank) {
  std::string text = notice.text();
  if (!text.starts_with("rank")) text = concat("rank ", rank, ": ", text);
  switch (notice.kind()) {
    case Kind::shape:
      throw ShapeError(text);
    case Kind::dtype:
      throw DTypeError(text);
    case Kind::pattern:
      throw PatternError(text);
    case Kind::argument:
      throw ArgumentError(text);
    case Kind::file:
      throw FileError(text);
    default:
      throw Error(text);
  }
}

// Blames the first rank whose action differs from the most common one.
[[noreturn]] void raise_disagreement(Exchange& exchange, std::string_view action) {
  std::vector<Index> actions(exchange.ranks(), kNoValue);
  actions[exchange.rank()] = fingerprint(action);
  exchange.maximum(actions);
  std::map<Index, int> votes;
  for (const Index each : actions) ++votes[each];
  const auto usual =
      std::ranges::max_element(actions, [&](Index a, Index b) { return votes[a] < votes[b]; });
  const auto odd = std::ranges::find_if(actions, [&](Index each) { return each != *usual; });
  const auto action_of = [&](Index rank) {
    Notice notice(Kind::argument, action);
    notice.take_from(static_cast<int>(rank), exchange);
    return notice.text();
  };
  const std::string odd_action = action_of(odd - actions.begin());
  const std::string usual_action = action_of(usual - actions.begin());
  fail<ArgumentError>("rank ", odd - actions.begin(), " asks for ", odd_action, ", but rank ",
                      usual - actions.begin(), " for ", usual_action);
}

}  // namespace

void check_agreement(Exchange& exchange, std::string_view action) {
  const Outcome outcome = vote(exchange, false, fingerprint(action));
  if (outcome.first_failed < exchange.ranks()) {
    Notice notice(Kind::plain, "");
    notice.take_from(outcome.first_failed, exchange);
    raise(notice, outcome.first_failed);
  }
  if (!outcome.is_unanimous) raise_disagreement(exchange, action);
}

void share_failure(Exchange& exchange, const std::exception_ptr& failure) {
  Notice notice = notice_of(failure);
  const bool is_foreign = notice.kind() == Kind::foreign;
  const int first = vote(exchange, true, 0).first_failed;
  notice.take_from(first, exchange);
  if (is_foreign) std::rethrow_exception(failure);
  raise(notice, first);
}

}  // namespace tilemul::distributed
