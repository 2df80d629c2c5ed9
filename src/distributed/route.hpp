#pragma once

// Which items of an array go to which ranks, worked out once and used in either direction.

#include "distributed/collective.hpp"
#include "distributed/selection.hpp"
#include "tilemul/array.hpp"

namespace tilemul::distributed {

/// All that one rank sends, or receives: a *leg* for each peer, one after another in a buffer.
struct Traffic {
  struct Leg {
    int rank;
    Index count;
  };

  std::vector<Leg> legs;
  Selection items;

  /// All items for one rank must be added consecutively.
  void add(int rank, Range run);
};

/// One end of a route on this rank. Items that stay here are copied directly.
struct End {
  Traffic traffic;
  Selection kept;

  void add(int rank, Range run, const Collective& collective) {
    rank == collective.rank() ? kept.add(run) : traffic.add(rank, run);
  }
  [[nodiscard]] Index size() const { return traffic.items.size() + kept.size(); }
};

struct Route {
  End source;
  End target;
};

/// The messages that send `out` from `outbox` and receive `in` into `inbox`, both row-major.
Messages messages_between(const Collective& collective, const Traffic& out, const View& outbox,
                          const Traffic& in, const View& inbox);

/// Moves the items of `from` along a route into a new array, which `target` must cover.
Array move_items(Collective& collective, std::string_view action, const ConstView& from,
                 const End& source, const End& target);

/// The route from a whole array on the root to the ranks, each of which asks for its `wanted`.
Route route_from_root(Collective& collective, int root, const Selection& wanted);

}  // namespace tilemul::distributed
