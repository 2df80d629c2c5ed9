#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "bindings.hpp"

namespace tilemul::python {
namespace {

nb::dict columns_of(const std::vector<TileReport>& tiles) {
  nb::dict columns;
  const auto add = [&](const char* key, auto member) {
    nb::list column;
    for (const TileReport& tile : tiles) column.append(std::invoke(member, tile));
    columns[key] = column;
  };
  add("work", &TileReport::work);
  add("tasks", &TileReport::tasks);
  add("blocks", &TileReport::blocks);
  add("lhs_blocks", &TileReport::lhs_blocks);
  add("rhs_blocks", &TileReport::rhs_blocks);
  add("out_blocks", &TileReport::out_blocks);
  add("lhs", &TileReport::lhs);
  add("rhs", &TileReport::rhs);
  add("out", &TileReport::out);
  add("partials", &TileReport::partials);
  add("lhs_copies", &TileReport::lhs_copies);
  add("rhs_copies", &TileReport::rhs_copies);
  add("partial_copies", &TileReport::partial_copies);
  add("multiply_bytes", &TileReport::multiply_bytes);
  add("reduce_bytes", &TileReport::reduce_bytes);
  return columns;
}

}  // namespace

nb::tuple flat_schedule(const Schedule& schedule) {
  std::vector<Index> tasks;
  for (const Task& t : schedule.tasks) {
    tasks.insert(tasks.end(), {t.blocks.begin, t.blocks.end, t.pieces.begin, t.pieces.end, t.tile,
                               t.pass, static_cast<Index>(t.sink)});
  }
  std::vector<Index> reductions;
  for (const Reduction& r : schedule.reductions) {
    reductions.insert(reductions.end(),
                      {r.outputs.begin, r.outputs.end, r.pieces.begin, r.pieces.end,
                       r.sources.begin, r.sources.end, r.tile, r.pass, static_cast<Index>(r.sink)});
  }
  return nb::make_tuple(schedule.tiles, schedule.passes, schedule.grain, owned_list(schedule.order),
                        owned_list(schedule.boundaries), owned_list(std::move(tasks)),
                        owned_list(std::move(reductions)), owned_list(schedule.sources),
                        owned_list(schedule.homes));
}

nb::dict flat_report(const Report& report) {
  nb::dict work;
  work["least"] = report.work.least;
  work["mean"] = report.work.mean;
  work["most"] = report.work.most;
  work["deviation"] = report.work.deviation;

  nb::dict flat;
  flat["method"] = report.method;
  flat["kernel"] = report.kernel;
  flat["tiles"] = report.tiles;
  flat["idle_tiles"] = report.idle_tiles;
  flat["passes"] = report.passes;
  flat["imbalance"] = report.imbalance;
  flat["exchange_bytes"] = report.exchange_bytes;
  flat["peak_tile_bytes"] = report.peak_tile_bytes;
  flat["estimated_seconds"] = report.estimated_seconds;
  flat["planning_seconds"] = report.planning_seconds;
  flat["work"] = work;
  flat["fewest_partials"] = report.fewest_partials;
  flat["most_partials"] = report.most_partials;
  flat["fullest_tile"] = report.fullest_tile;
  flat["emptiest_tile"] = report.emptiest_tile;
  const nb::dict details;
  for (const auto& [key, detail] : report.details)
    details[nb::cast(key)] = std::visit([](const auto& value) { return nb::cast(value); }, detail);
  flat["details"] = details;
  flat["per_tile"] = columns_of(report.per_tile);
  return flat;
}

}  // namespace tilemul::python
