// The Python module. Each kernel takes a dict with the fields of its struct in common/args.h. Tensors are reached
// through their Python methods alone, so the module neither includes nor links torch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/dispatch.h"
#include "cuda/dispatch.h"

namespace py = pybind11;

namespace seqirl {
namespace {

// Keeps contiguous copies and scratch tensors alive until the kernel returns.
using Owners = std::vector<py::object>;

// A Python value that converts to whichever field it initialises.
struct Field {
  py::object value;
  Owners& owners;

  template <class Key>
  Field operator[](Key key) const {
    return {value[py::cast(key)], owners};
  }

  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  operator T() const {
    return value.cast<T>();
  }

  template <class T>
  operator T*() const {
    if (value.is_none()) return nullptr;
    // Handles without owners, since they must not be released after the interpreter has gone.
    static const py::handle contiguous = PyUnicode_InternFromString("contiguous");
    static const py::handle data_ptr = PyUnicode_InternFromString("data_ptr");
    owners.push_back(value.attr(contiguous)());
    return reinterpret_cast<T*>(owners.back().attr(data_ptr)().template cast<std::uintptr_t>());
  }

  // A list of four-field structs.
  template <class T>
  std::vector<T> list() const {
    std::vector<T> items;
    for (std::size_t i = 0; i < py::len(value); ++i) items.push_back((*this)[i].template record<T>());
    return items;
  }

  std::vector<float*> pointers() const {
    std::vector<float*> items;
    for (std::size_t i = 0; i < py::len(value); ++i) items.push_back((*this)[i]);
    return items;
  }

  template <class T>
  T record() const {
    return {(*this)[0], (*this)[1], (*this)[2], (*this)[3]};
  }
};

Lstm lstm(const Field& f) {
  return {f["embedding"], f["inputs"], f["width"], f["hidden"], f["layers"].list<LstmLayer>()};
}

Convolution convolution(const Field& f) {
  return {f["window"], f["embedding"], f["vocab"], f["width"], f["banks"].list<FilterBank>()};
}

StatesArgs states(const Field& f) { return {lstm(f), f["tokens"], f["batch"], f["length"], f["keep"], f["states"]}; }

SampleArgs sample(const Field& f) {
  return {lstm(f),        f["weight"], f["bias"],        f["vocab"],         f["states"],
          f["limits"],    f["count"],  f["rollouts"],    f["steps"],         f["temperature"],
          f["end_token"], f["seed"],   f["first_state"], f["first_rollout"], f["tokens"]};
}

ScoreArgs score(const Field& f) {
  return {convolution(f), f["highway_weight"], f["highway_bias"], f["out_weight"], f["out_bias"],
          f["tokens"],    f["batch"],          f["length"],       f["tails"],      f["mask"],
          f["rollouts"],  f["steps"],          f["scores"]};
}

HeadArgs head_forward(const Field& f) {
  return {f["model"].record<OutputLayer>(),
          f["frozen"].record<OutputLayer>(),
          f["tokens"],
          f["mask"],
          f["rows"],
          f["vocab"],
          f["temperature"],
          f["entropy"],
          f["kept_tiles"],
          f["stats"],
          f["softmax"],
          f["kept"]};
}

HeadBackwardArgs head_backward(const Field& f) {
  return {head_forward(f), f["grad_stats"], f["grad_hidden"], f["grad_weight"], f["grad_bias"]};
}

BceArgs bce(const Field& f) {
  return {f["expert_logits"], f["edited_logits"], f["expert"],  f["edited"], f["expert_mask"], f["edited_mask"],
          f["batch"],         f["length"],        f["windows"], f["tau"],    f["loss"],        f["gradients"]};
}

EditArgs edit(const Field& f) {
  return {f["tokens"],     f["batch"],     f["length"], f["vocab"], f["rate"],
          f["cumulative"], f["end_token"], f["seed"],   f["edited"]};
}

CellsArgs cells_forward(const Field& f) {
  return {f["sums"], f["weight_hh"], f["batch"], f["length"], f["hidden"], f["outputs"], f["saved"]};
}

CellsBackwardArgs cells_backward(const Field& f) {
  return {f["transposed"], f["saved"], f["grad_outputs"], f["batch"], f["length"], f["hidden"], f["grad_sums"]};
}

#ifdef SEQIRL_CPU_KERNELS
LogitsArgs logits_forward(const Field& f) {
  return {score(f), f["dropout"], f["seed"], f["features"], f["winners"], f["highway"]};
}

LogitsBackwardArgs logits_backward(const Field& f) {
  const Field g = f["grads"];
  return {logits_forward(f),       f["grad_logits"],       g["embedding"],
          g["filters"].pointers(), g["biases"].pointers(), g["highway_weight"],
          g["highway_bias"],       g["out_weight"],        g["out_bias"]};
}

RecurrenceArgs recurrence_forward(const Field& f) {
  return {f["inputs"], f["weight_ih"], f["weight_hh"], f["bias"],    f["batch"],
          f["length"], f["width"],     f["hidden"],    f["outputs"], f["saved"]};
}

RecurrenceBackwardArgs recurrence_backward(const Field& f) {
  const Field g = f["grads"];
  return {recurrence_forward(f), f["grad_outputs"], g[0], g[1], g[2], g[3]};
}
#endif

#ifdef SEQIRL_CUDA_ARCHITECTURES
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#define SEQIRL_CUDA_ARCHITECTURES ""
#endif

std::string cuda_obstacle([[maybe_unused]] int device) {
  if constexpr (kHasCuda) return cuda::obstacle(device);
  return "it was built with " SEQIRL_CUDA_BUILD;
}

enum Devices { kBoth, kCpuOnly, kCudaOnly };

// `device` is a CUDA device's index, or -1 for the CPU.
template <Devices On, class Args>
void run_on(int device, const Args& args, const Launch& launch) {
  if constexpr (On != kCudaOnly) {
    if (device < 0) return cpu::run(args, launch);
  }
  if constexpr (kHasCuda && On != kCpuOnly) {
    cuda::use_device(device);
    return cuda::run(args, launch);
  }
  throw std::runtime_error(cuda_obstacle(device));
}

template <Devices On = kBoth, class Args>
void bind(py::module_& module, const char* name, Args (*read)(const Field&)) {
  module.def(name, [read](py::dict fields, py::function allocate, int threads, int device, std::uintptr_t stream) {
    Owners owners;
    const Args args = read({fields, owners});
    const auto scratch = [&](std::size_t bytes) -> void* {
      py::gil_scoped_acquire locked;
      return static_cast<char*>(Field{allocate(bytes), owners});
    };
    py::gil_scoped_release unlocked;
    run_on<On>(device, args, {threads, scratch, reinterpret_cast<void*>(stream)});
  });
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  bind(module, "states", states);
  bind(module, "sample", sample);
  bind(module, "score", score);
  bind(module, "head_forward", head_forward);
  bind(module, "head_backward", head_backward);
  bind(module, "bce", bce);
  bind(module, "edit", edit);
#ifdef SEQIRL_CPU_KERNELS
  bind<kCpuOnly>(module, "logits_forward", logits_forward);
  bind<kCpuOnly>(module, "logits_backward", logits_backward);
  bind<kCpuOnly>(module, "recurrence_forward", recurrence_forward);
  bind<kCpuOnly>(module, "recurrence_backward", recurrence_backward);
  constexpr Devices cells_on = kCudaOnly;
#else
  constexpr Devices cells_on = kBoth;  // The tests' shim runs CUDA's kernels on CPU tensors.
#endif
  bind<cells_on>(module, "cells_forward", cells_forward);
  bind<cells_on>(module, "cells_backward", cells_backward);
  module.attr("simd_available") = cpu::available_sets();
  module.attr("simd") = cpu::available_sets()[cpu::chosen_set()];
  module.attr("cuda_architectures") = SEQIRL_CUDA_ARCHITECTURES;
  module.attr("cuda_build") = SEQIRL_CUDA_BUILD;
  module.def("cuda_obstacle", cuda_obstacle);
}

}  // namespace seqirl
