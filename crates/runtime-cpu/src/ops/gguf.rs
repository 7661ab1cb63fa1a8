//! Decodes the GGUF block formats. Most compute `scale * code - offset` from a small integer code.

use veronnx_onnx_ir::ops::{BlockFormat, DequantizePacked};
use veronnx_onnx_ir::{ElementType, Result, Tensor, f16};

use crate::context::{CpuContext, KernelContext};
use crate::operands::build_output;

/// The lookup table of the non-linear 4-bit codes.
const NON_LINEAR_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

pub(crate) fn run_dequantize(
    cpu: &CpuContext,
    operator: &DequantizePacked,
    call: &KernelContext<'_>,
) -> Result<Tensor> {
    let (block_len, block_bytes) = operator.format.sizes();
    let bytes = call.tensor(0)?.values::<u8>()?;
    let values =
        cpu.fill_parallel(bytes.len() / block_bytes * block_len, block_len, 3.0, &|offset, out: &mut [f32]| {
            let blocks = bytes[offset / block_len * block_bytes..].chunks_exact(block_bytes);
            for (block, out) in blocks.zip(out.chunks_exact_mut(block_len)) {
                for (index, out) in out.iter_mut().enumerate() {
                    *out = Block(block).decode_element(operator.format, index);
                }
            }
        });
    build_output(call, 0, values)
}

struct Block<'a>(&'a [u8]);

impl Block<'_> {
    fn read_f16(&self, byte_offset: usize) -> f32 {
        f16::from_le_bytes([self.0[byte_offset], self.0[byte_offset + 1]]).into()
    }

    fn read_i8(&self, byte_offset: usize) -> f32 {
        self.0[byte_offset].cast_signed().into()
    }

    /// Reads field `index` of an array of `bit_width`-bit fields that starts at `byte_offset`.
    /// Within each run of `run_len` bytes, consecutive fields occupy the lowest bits of every byte,
    /// then the next bits of every byte, and so on.
    fn read_bit_field(&self, byte_offset: usize, bit_width: usize, run_len: usize, index: usize) -> u8 {
        let fields_per_run = 8 / bit_width * run_len;
        (self.0[byte_offset + index / fields_per_run * run_len + index % run_len]
            >> (index % fields_per_run / run_len * bit_width))
            % (1 << bit_width)
    }

    /// Returns the scale and the offset of `group` in Q4_K and Q5_K, which are packed as 6-bit fields into 12 bytes.
    fn read_scale_and_offset(&self, group: usize) -> (f32, f32) {
        let read_six_bits = |byte_offset: usize, shift: u8| match group {
            ..4 => self.0[byte_offset + group] & 63,
            _ => self.0[8 + group] >> shift & 15 | self.0[byte_offset + group - 4] >> 6 << 4,
        };
        (self.read_f16(0) * f32::from(read_six_bits(4, 0)), self.read_f16(2) * f32::from(read_six_bits(8, 4)))
    }

    fn decode_element(&self, format: BlockFormat, index: usize) -> f32 {
        let read_code = |byte_offset, bit_width, run_len| self.read_bit_field(byte_offset, bit_width, run_len, index);
        let subtract_offset = |code: u8, offset: f32| f32::from(code) - offset;
        let decode_non_linear = |code: u8| f32::from(NON_LINEAR_VALUES[usize::from(code)]);
        // These formats have no negative zero.
        let decode_float4 = |code| ElementType::F4E2M1.decode(code) as f32 + 0.0;
        match format {
            BlockFormat::Q1Zero => self.read_f16(0) * subtract_offset(2 * read_code(2, 1, 1), 1.0),
            BlockFormat::Q2Zero => self.read_f16(0) * subtract_offset(read_code(2, 2, 1), 1.0),
            BlockFormat::Q4Zero => self.read_f16(0) * subtract_offset(read_code(2, 4, 16), 8.0),
            BlockFormat::Q4One => self.read_f16(0) * f32::from(read_code(4, 4, 16)) + self.read_f16(2),
            BlockFormat::Q5Zero => {
                self.read_f16(0) * subtract_offset(read_code(6, 4, 16) | read_code(2, 1, 1) << 4, 16.0)
            }
            BlockFormat::Q5One => {
                self.read_f16(0) * f32::from(read_code(8, 4, 16) | read_code(4, 1, 1) << 4) + self.read_f16(2)
            }
            BlockFormat::Q8Zero => self.read_f16(0) * self.read_i8(2 + index),
            BlockFormat::Q8One => self.read_f16(0) * self.read_i8(4 + index),
            BlockFormat::Q2K => {
                let scale_and_offset = self.0[index / 16];
                self.read_f16(80) * f32::from(scale_and_offset & 15) * f32::from(read_code(16, 2, 32))
                    - self.read_f16(82) * f32::from(scale_and_offset >> 4)
            }
            BlockFormat::Q3K => {
                let scale = self.read_bit_field(96, 4, 8, index / 16) | self.read_bit_field(104, 2, 4, index / 16) << 4;
                self.read_f16(108)
                    * subtract_offset(scale, 32.0)
                    * subtract_offset(read_code(32, 2, 32) | read_code(0, 1, 32) << 2, 4.0)
            }
            BlockFormat::Q4K | BlockFormat::Q5K => {
                let (scale, offset) = self.read_scale_and_offset(index / 32);
                let code = if format == BlockFormat::Q4K {
                    read_code(16, 4, 32)
                } else {
                    read_code(48, 4, 32) | read_code(16, 1, 32) << 4
                };
                scale * f32::from(code) - offset
            }
            BlockFormat::Q6K => {
                self.read_f16(208)
                    * self.read_i8(192 + index / 16)
                    * subtract_offset(read_code(0, 4, 64) | read_code(128, 2, 32) << 4, 32.0)
            }
            BlockFormat::Q8K => {
                f32::from_le_bytes(std::array::from_fn(|byte_offset| self.0[byte_offset])) * self.read_i8(4 + index)
            }
            BlockFormat::Iq4Nl => self.read_f16(0) * decode_non_linear(read_code(2, 4, 16)),
            BlockFormat::Iq4Xs => {
                let scale = self.read_bit_field(4, 4, 1, index / 32) | self.read_bit_field(2, 2, 1, index / 32) << 4;
                self.read_f16(0) * subtract_offset(scale, 32.0) * decode_non_linear(read_code(8, 4, 16))
            }
            BlockFormat::Tq1Zero => {
                // Each byte is a fixed-point fraction whose base-3 digits are the codes.
                let (byte_offset, run_len, index) = match index {
                    ..160 => (0, 32, index),
                    160..240 => (32, 16, index - 160),
                    _ => (48, 4, index - 240),
                };
                let fraction = self.0[byte_offset + index % run_len].wrapping_mul(3u8.pow((index / run_len) as u32));
                self.read_f16(52) * (f32::from((u16::from(fraction) * 3) >> 8) - 1.0)
            }
            BlockFormat::Tq2Zero => self.read_f16(64) * subtract_offset(read_code(0, 2, 32), 1.0),
            BlockFormat::MxFp4 => {
                (2f64.powi(i32::from(self.0[0]) - 127) * f64::from(decode_float4(read_code(1, 4, 16)))) as f32
            }
            BlockFormat::NvFp4 => {
                let scale = match self.0[index / 16] {
                    127 => 0.0,
                    255 => 480.0,
                    unsigned => ElementType::F8E4M3Fn.decode(unsigned & 127) as f32,
                };
                scale * decode_float4(read_code(4, 4, 8))
            }
        }
    }
}
