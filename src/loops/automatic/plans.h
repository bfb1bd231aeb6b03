#pragma once

#include "loops/automatic/profile.h"

/// Ways to schedule an innermost band. Each gives commands, which may be refused.
namespace tw::loops {

struct Planning {
  bool for_gpu;
  bool is_in_grid;  ///< Some loop around is parallel already.
  Choices& choices;
};

/// Tiles and tensorizes a matrix product, together with what sets and uses its sums. Returns false
/// if the band is none, or is too thin to be worth it.
bool plan_product(Schedule& schedule, const Band& band, const Planning& planning);

/// Puts the loop with the shortest strides across lanes or threads, and shares out the free ones.
void plan_for_cpu(Schedule& schedule, const Band& band, const Planning& planning);
void plan_for_gpu(Schedule& schedule, const Band& band, const Planning& planning);

/// For a CPU and a band without a free loop: skews it, and runs its tiles in parallel wavefronts.
void plan_wavefronts(Schedule& schedule, const Band& band, const Planning& planning);

/// For a CPU: computes the temporaries that a planned statement reads inside its parallel loops,
/// where that keeps them in cache and repeats little work.
void pull_producers(Schedule& schedule, const std::string& consumer);

}  // namespace tw::loops
