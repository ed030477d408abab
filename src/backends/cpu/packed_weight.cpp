#include "backends/cpu/packed_weight.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include "base/numeric.h"

namespace talus::cpu {
namespace {

constexpr float kFp8ScaleFactor = 256;  // see Fp8Codec

bool is_fixed_point(const PanelFormat& format) { return format.inputs == InputKind::int16; }

size_t strip_bytes(const PanelFormat& format) { return kPanelRows * kStripCols * bits_of(format.encoding) / 8; }

size_t scale_bytes(const PanelFormat& format) { return kPanelRows * format.scale_bytes; }

size_t group_offset(const PanelFormat& format, int group) {
  return group * (scale_bytes(format) + format.strips_per_group * strip_bytes(format));
}

size_t strip_offset(const PanelFormat& format, int strip) {
  return (strip / format.strips_per_group + 1) * scale_bytes(format) + strip * strip_bytes(format);
}

// A unit is the run of a stored row's bytes that stays together in a panel, such as two bfloat16 columns. A strip is
// laid out as [unit][row].
size_t unit_bytes(Encoding encoding) { return encoding == Encoding::fp8 ? 1 : encoding == Encoding::f16 ? 2 : 4; }

enum class Conversion {
  none,
  quantize,
  // Codes that no kernel reads, and scales that change within a strip, have no packed form.
  to_f32,
};

Conversion choose_conversion(const StoredMatrix& stored, const WeightShape& shape, Quantization quantization) {
  const int wanted_bits = quantization == Quantization::none || shape.exact ? 32
                          : quantization == Quantization::int8              ? 8
                                                                            : 4;
  const std::optional<Encoding> encoding = encoding_of(stored.format);
  if (wanted_bits < bits_of(encoding.value_or(Encoding::f32))) return Conversion::quantize;
  const int group_cols = stored.format.group_cols;
  return encoding && (group_cols % kStripCols == 0 || group_cols >= shape.cols) ? Conversion::none : Conversion::to_f32;
}

InputKind choose_inputs(Encoding encoding, Conversion conversion, const Kernels& kernels) {
  if (encoding == Encoding::int4) return InputKind::for_int4;
  if (encoding == Encoding::fp4) return InputKind::for_table;
  if (encoding == Encoding::int8) {
    return conversion == Conversion::quantize && kernels.bounds_int8 ? InputKind::for_bounded_int8
                                                                     : InputKind::for_int8;
  }
  if (encoding == Encoding::bf16 && kernels.multiply_bf16 != nullptr) return InputKind::bf16;
  return encoding != Encoding::f32 && kernels.multiply_int16 != nullptr ? InputKind::int16 : InputKind::f32;
}

PanelFormat choose_format(const StoredMatrix& stored, const WeightShape& shape, Conversion conversion,
                          const PackingContext& context) {
  PanelFormat format{.encoding = encoding_of(stored.format).value_or(Encoding::f32),
                     .strips = ceil_div(shape.cols, kStripCols),
                     .strips_per_group = 1};
  if (conversion == Conversion::quantize) {
    format.encoding = context.options.quantization == Quantization::int8 ? Encoding::int8 : Encoding::int4;
    format.scale_bytes = sizeof(uint16_t);
  } else if (conversion == Conversion::to_f32) {
    format.encoding = Encoding::f32;
  } else if (stored.format.quantized()) {
    format.scale_bytes = has_byte_scales(stored.format) ? 1 : sizeof(float);
    format.strips_per_group = std::min(ceil_div(stored.format.group_cols, kStripCols), format.strips);
  }
  const bool float_inputs = shape.exact || context.options.precision == Precision::float32;
  format.inputs = float_inputs ? InputKind::f32 : choose_inputs(format.encoding, conversion, context.kernels);
  if (is_fixed_point(format) && !is_quantized(format.encoding)) {
    format.scale_bytes = sizeof(float);
    format.strips_per_group = format.strips;
  }
  format.bytes = strip_offset(format, format.strips - 1) + strip_bytes(format);
  return format;
}

struct StoredRow {
  const StoredMatrix* matrix;
  int index;

  const std::byte* bytes() const { return matrix->data + index * matrix->row_bytes; }
  bool is_finite() const { return matrix->row_is_finite(index); }
};

// Turns four stored bytes of codes into their form in a panel (see kernels.h).
uint32_t recode(Encoding encoding, uint32_t word) {
  if (encoding == Encoding::int8) return word ^ 0x80808080;
  if (bits_of(encoding) != 4) return word;
  const auto spread = [](uint32_t four_nibbles) {
    const uint32_t pairs = (four_nibbles | (four_nibbles << 8)) & 0x00ff00ff;
    return (pairs | (pairs << 4)) & 0x0f0f0f0f;
  };
  return spread(word & 0xffff) | (spread(word >> 16) << 4);
}

template <class Unit, Encoding kEncoding>
void interleave_strip(const std::byte* in, std::byte* out) {
  constexpr int kUnits = bits_of(kEncoding) == 4       ? 4
                         : kEncoding == Encoding::int8 ? 8
                         : kEncoding == Encoding::bf16 ? 16
                                                       : 32;
  for (int i = 0; i < kUnits; ++i) {
    Unit unit;
    std::memcpy(&unit, in + i * sizeof unit, sizeof unit);
    unit = static_cast<Unit>(recode(kEncoding, unit));
    std::memcpy(out + i * kPanelRows * sizeof unit, &unit, sizeof unit);
  }
}

// Copies one row's codes, already in the format's encoding, into its lane of a panel.
void interleave_row(const PanelFormat& format, const std::byte* row, int cols, std::byte* lane) {
  constexpr void (*kInterleavers[])(const std::byte*, std::byte*) = {
      interleave_strip<uint32_t, Encoding::f32>,  interleave_strip<uint32_t, Encoding::bf16>,
      interleave_strip<uint16_t, Encoding::f16>,  interleave_strip<uint8_t, Encoding::fp8>,
      interleave_strip<uint32_t, Encoding::int8>, interleave_strip<uint32_t, Encoding::int4>,
      interleave_strip<uint32_t, Encoding::fp4>};
  const auto interleave = kInterleavers[static_cast<int>(format.encoding)];
  const size_t stride = strip_bytes(format) / kPanelRows;
  const size_t row_bytes = ceil_div(static_cast<size_t>(cols) * bits_of(format.encoding), 8);
  const int whole = cols / kStripCols;
  for (int strip = 0; strip < whole; ++strip) interleave(row + strip * stride, lane + strip_offset(format, strip));
  if (whole == format.strips) return;
  // The padding meets inputs of zero, so any finite weight will do.
  std::byte padded[kStripCols * sizeof(float)] = {};
  std::memcpy(padded, row + whole * stride, row_bytes - whole * stride);
  interleave(padded, lane + strip_offset(format, whole));
}

// A stored code's value, over the number that the kernels make of it.
float code_unit(Encoding encoding) {
  return encoding == Encoding::fp8 ? kFp8ScaleFactor : encoding == Encoding::fp4 ? kFp4Table.unit : 1;
}

void copy_panel(const PanelFormat& format, std::span<const StoredRow> rows, std::byte* panel) {
  for (size_t lane = 0; lane < rows.size(); ++lane) {
    const StoredMatrix& stored = *rows[lane].matrix;
    interleave_row(format, rows[lane].bytes(), stored.cols, panel + lane * unit_bytes(format.encoding));
    for (int strip = 0; stored.format.quantized() && strip < format.strips; strip += format.strips_per_group) {
      const float scale = stored.scale(rows[lane].index, strip * kStripCols) * code_unit(format.encoding);
      std::byte* const out = panel + group_offset(format, strip / format.strips_per_group) + lane * format.scale_bytes;
      if (format.scale_bytes == 1) {
        *out = std::byte{byte_scale(scale)};
      } else {
        std::memcpy(out, &scale, sizeof scale);
      }
    }
  }
}

// `values` has room for a row.
void decode_panel(std::span<const StoredRow> rows, int strips, float* values, std::byte* panel) {
  const PanelFormat format{.encoding = Encoding::f32, .strips = strips, .strips_per_group = 1};
  for (size_t lane = 0; lane < rows.size(); ++lane) {
    rows[lane].matrix->decode_row(rows[lane].index, values);
    interleave_row(format, reinterpret_cast<std::byte*>(values), rows[lane].matrix->cols, panel + lane * sizeof(float));
  }
}

// `scratch` has room for a float32 panel and a row.
void pack_panel(const PanelFormat& format, Conversion conversion, const Kernels& kernels,
                std::span<const StoredRow> rows, float* scratch, std::byte* panel) {
  if (conversion == Conversion::none) {
    copy_panel(format, rows, panel);
    if (is_fixed_point(format)) kernels.to_fixed_point(format, panel);
    return;
  }
  if (conversion == Conversion::to_f32) return decode_panel(rows, format.strips, scratch, panel);
  constexpr size_t kStripFloats = size_t{kStripCols} * kPanelRows;
  decode_panel(rows, format.strips, scratch + format.strips * kStripFloats, reinterpret_cast<std::byte*>(scratch));
  for (int strip = 0; strip < format.strips; ++strip) {
    kernels.quantize_strip(format.encoding, scratch + strip * kStripFloats, panel + group_offset(format, strip));
  }
}

template <class T>
T read(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// Column `col` of the row whose first four bytes in a strip are at `lane`.
float decode_fixed_point(Encoding encoding, const std::byte* lane, int col) {
  if (encoding != Encoding::fp8) return read<int16_t>(lane + col / 2 * kLineBytes + col % 2 * 2);
  const auto byte = read<int8_t>(lane + col / 4 * kLineBytes + col % 2 * 2 + col % 4 / 2);
  return static_cast<float>((byte & ~7) * (1 << (byte & 7)));
}

// Column `col` of a strip, before scaling.
float decode_code(const PanelFormat& format, const std::byte* strip, int lane, int col) {
  const Encoding encoding = format.encoding;
  const auto unit = [&](int index) { return strip + (index * kPanelRows + lane) * unit_bytes(encoding); };
  const auto nibble = [&] { return (read<uint8_t>(unit(col / 8) + col % 4) >> (col % 8 / 4 * 4)) & 15; };
  if (is_fixed_point(format)) return decode_fixed_point(encoding, strip + lane * sizeof(uint32_t), col);
  switch (encoding) {
    case Encoding::f32:
      return read<float>(unit(col));
    case Encoding::bf16:
      return bf16_to_float(read<uint16_t>(unit(col / 2) + col % 2 * 2));
    case Encoding::f16:
      return f16_to_float(read<uint16_t>(unit(col)));
    case Encoding::fp8:
      return fp8_to_float(read<uint8_t>(unit(col))) / kFp8ScaleFactor;
    case Encoding::int8:
      return static_cast<float>(read<uint8_t>(unit(col / 4) + col % 4) - 128);
    case Encoding::int4:
      return static_cast<float>(nibble() - 8);
    case Encoding::fp4:
      return static_cast<float>(kFp4Table.entries[nibble()] - NibbleTable::kOffset);
  }
  return 0;
}

float decode_scale(const PanelFormat& format, const std::byte* scales, int lane) {
  const std::byte* const own = scales + lane * format.scale_bytes;
  if (format.scale_bytes == 0) return 1;
  if (format.scale_bytes == sizeof(float)) return read<float>(own);
  return bf16_to_float(format.scale_bytes == 1 ? read<uint8_t>(own) << 7 : read<uint16_t>(own));
}

}  // namespace

PackedWeight::PackedWeight(const WeightShape& shape, const WeightParts& parts, const PackingContext& context)
    : Weight(shape), pairs_(ceil_div(shape.rows, shape.paired ? kPanelRows : 2 * kPanelRows)) {
  Conversion conversion = Conversion::none;
  std::vector<std::vector<float>> scratch(context.team.size());
  for (int matrix = 0; matrix < shape.count; ++matrix) {
    const std::vector<StoredMatrix> stored = parts(matrix);
    if (matrix == 0) {
      conversion = choose_conversion(stored.front(), shape, context.options.quantization);
      format_ = choose_format(stored.front(), shape, conversion, context);
      data_ = context.allocate_zeros(shape.count * matrix_bytes());
      const size_t floats = conversion == Conversion::none ? 0 : (kPanelRows + 1) * kStripCols * format_.strips;
      for (std::vector<float>& own : scratch) own.resize(floats);
    }
    std::vector<StoredRow> rows;
    for (const StoredMatrix& part : stored) {
      for (int row = 0; row < part.rows; ++row) rows.push_back({&part, row});
    }
    std::atomic<bool> finite = true;
    context.team.run([&](int thread) {
      context.team.share(0, 2 * pairs_, thread, [&](int item, bool /*last*/) {
        const int half = item / pairs_;
        const int index = item % pairs_;
        if (width(half, index) == 0) return;
        const auto own = std::span(rows).subspan(first_row(half, index), width(half, index));
        pack_panel(format_, conversion, context.kernels, own, scratch[thread].data(), panel(matrix, half, index));
        if (!std::ranges::all_of(own, &StoredRow::is_finite)) finite = false;
      });
    });
    if (!finite) std::ranges::for_each(stored, &StoredMatrix::require_finite);
  }
}

int PackedWeight::first_row(int half, int index) const {
  return half * (shape().paired ? shape().rows : pairs_ * kPanelRows) + index * kPanelRows;
}

int PackedWeight::width(int half, int index) const {
  return std::clamp(shape().rows - first_row(shape().paired ? 0 : half, index), 0, kPanelRows);
}

size_t PackedWeight::input_bytes() const {
  if (int8_inputs()) return format_.strips * sizeof(InputStrip) + sizeof(float);
  const size_t scales = is_fixed_point(format_) ? ceil_div(format_.strips, kFixedPointGroupStrips) * sizeof(float) : 0;
  return static_cast<size_t>(format_.strips) * kStripCols * (format_.inputs == InputKind::f32 ? 4 : 2) + scales;
}

size_t PackedWeight::unpacked_bytes() const {
  const bool is_widened =
      format_.inputs >= InputKind::for_int4 || (is_fixed_point(format_) && format_.encoding == Encoding::fp8);
  return is_widened ? 4 * format_.bytes : 1;
}

void PackedWeight::decode_row(int row, float* out) const {
  const std::byte* const start = data_ + row / kPanelRows * format_.bytes;
  const int lane = row % kPanelRows;
  for (int strip = 0; strip < format_.strips; ++strip) {
    const float scale = decode_scale(format_, start + group_offset(format_, strip / format_.strips_per_group), lane);
    const std::byte* const codes = start + strip_offset(format_, strip);
    for (int col = 0; col < std::min(kStripCols, shape().cols - strip * kStripCols); ++col) {
      *out++ = decode_code(format_, codes, lane, col) * scale;
    }
  }
}

}  // namespace talus::cpu
