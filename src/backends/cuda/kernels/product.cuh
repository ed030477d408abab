#pragma once

#include "backends/cuda/gpu_weight.h"
#include "backends/cuda/kernels/threads.cuh"
#include "backends/cuda/launcher.h"

namespace talus::cuda {

// How many tokens a block of the two product kernels takes.
constexpr int kThinTokens = 8;
constexpr int kWideTokens = 64;

// Tokens that meet the same matrix of a stack.
struct TokenTile {
  int matrix;
  int first;
  int count;
};

// Sends each row of a product's `out` through a matrix of its own. All of it is written on the GPU.
struct TokenOrder {
  const TokenTile* tiles = nullptr;  // each a run of `rows`
  const int32_t* tile_count = nullptr;
  const int32_t* rows = nullptr;  // of `out`
  int most_tiles = 0;
  int outputs_per_input = 1;  // row r of `out` comes from row r / outputs_per_input of `in`
};

// A LinearOp, or with an order, one product of an ExpertsOp.
struct Product {
  WeightView weight;
  Tensor in;
  Tensor out;
  const float* bias = nullptr;  // [stored row], and with an order, that for each matrix
  Epilogue epilogue;
  int matrices = 1;  // each with its own run of columns
  TokenOrder sorted;
  int splits = 1;  // if more, each share of the columns gives its own copy of `out`, one after another

  // Of one matrix. With a gate, output r comes from stored rows r and outputs() + r.
  constexpr int outputs() const { return epilogue.gated ? weight.stored_rows / 2 : weight.stored_rows; }
};

// Copies each matrix's run of a product's inputs into rows of whole groups, in `encoding`, with zeros for all padding.
void* stage_inputs(const Product& product, Encoding encoding, Launcher& to);

// Runs it on our own kernels, `tile_tokens` at a time: kThinTokens, or with 16-bit inputs also kWideTokens.
void enqueue_product(Product product, bool float32_inputs, int tile_tokens, Launcher& to);

}  // namespace talus::cuda
