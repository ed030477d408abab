#pragma once

#include <string>

#include "weights/quantization.h"
#include "weights/tensor_source.h"
#include "weights/weight_files.h"

namespace talus {

// The tensor that holds the module's weights or their codes, or null.
const FileTensor* find_weight(const WeightFiles& files, const std::string& module);

// Maps a module in any publisher's layout onto a StoredMatrix. The codes stay in the file; only scales are copied.
StoredLinear read_linear(const WeightFiles& files, const PublishedQuantization& quantization, const std::string& module,
                         int rows, int cols, bool bias);

// Matrix `index` of an MXFP4 stack. NAME_blocks is [count][rows][cols / 32][16 bytes of codes], and NAME_scales has the
// exponent of each block's scale, plus 127.
StoredMatrix read_mxfp4(const WeightFiles& files, const PublishedQuantization& quantization, const std::string& name,
                        const StackShape& shape, int index);

// Refuses tensors that would change the model's output and that no layer reads.
void refuse_unread_tensors(const WeightFiles& files, const PublishedQuantization& quantization);

// See TensorSource::table_shard.
StoredMatrix read_table_shard(const WeightFiles& files, const std::string& table, int index, int rows, int cols);

}  // namespace talus
