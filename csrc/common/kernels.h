// The kernels that every back end has. They throw std::invalid_argument for bad values where they can see them.
#pragma once

#include "common/args.h"

#define SEQIRL_KERNELS                              \
  void run(const StatesArgs&, const Launch&);       \
  void run(const SampleArgs&, const Launch&);       \
  void run(const ScoreArgs&, const Launch&);        \
  void run(const HeadArgs&, const Launch&);         \
  void run(const HeadBackwardArgs&, const Launch&); \
  void run(const BceArgs&, const Launch&);          \
  void run(const EditArgs&, const Launch&);
