//! The row masks of a block, and the interpreter of the single instruction that operates on them.

use fearless_simd::prelude::*;
use fearless_simd::{Level, Simd, dispatch, i8x64, mask8x64, u8x64, u64x2, u64x4, u64x8};

use super::set_masks::compute_chunk_masks;
use super::{BLOCK_ROWS, RowBytes};

/// The index of a mask. The table has an entry for every possible value, so loads need no bounds check.
pub(super) type Slot = u16;
const SLOT_COUNT: usize = 1 << Slot::BITS;

/// The slot of the mask that contains no rows.
pub(super) const NO_ROWS: Slot = 0;
/// The slot of the mask that contains all rows.
pub(super) const ALL_ROWS: Slot = 1;
/// Slot `FIRST_LEAF_SLOT + n` contains the rows whose leaf number is at least `n`.
pub(super) const FIRST_LEAF_SLOT: usize = 8;
/// The leaf masks are read in chunks of this size.
pub(super) const LEAF_CHUNK_SIZE: usize = 8;

/// The number of leaf codes that fit in one byte.
pub(super) const BYTE_CODE_COUNT: usize = 256;

/// The estimated cost of converting the masks of a tree to leaf values, in instructions.
const LEAF_LOOKUP_COST: usize = 24;

/// Computes `masks[destination] = if masks[condition] { masks[if_set] } else { masks[if_clear] }` for each row.
#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub destination: Slot,
    pub condition: Slot,
    pub if_set: Slot,
    pub if_clear: Slot,
}

/// The program that computes the leaf code of each row for one tree.
#[derive(Default)]
pub(super) struct TreeProgram {
    pub instructions: Vec<Instruction>,
    /// The number of leaves, whose codes are the Gray codes of their numbers. It is 0 for an oblivious tree.
    pub leaf_count: usize,
    /// For an oblivious tree, the mask of each bit of the leaf code, starting at the least significant bit.
    pub level_masks: Vec<Slot>,
}

impl TreeProgram {
    /// Returns the estimated run time, in instructions.
    pub fn cost(&self) -> usize {
        self.instructions.len() + LEAF_LOOKUP_COST
    }
}

/// The 16-bit leaf code of each row for one tree.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct LeafCodes {
    pub low_bytes: RowBytes,
    pub high_bytes: RowBytes,
}

pub(super) struct MaskMemory {
    /// Only the pages that a forest uses are ever accessed.
    memory: Vec<u64>,
    /// A block with fewer rows has shorter masks, which fit in a faster cache level.
    words_per_mask: usize,
}

/// Calls `$function` with a SIMD token and the mask table, instantiated for the vector type of one mask.
macro_rules! dispatch_mask_width {
    ($masks:ident, $level:expr, $function:ident($($argument:expr),*)) => {
        match $masks.words_per_mask {
            2 => dispatch!($level, simd => $function::<_, u64x2<_>, 2>(simd, $masks.table_mut(), $($argument),*)),
            4 => dispatch!($level, simd => $function::<_, u64x4<_>, 4>(simd, $masks.table_mut(), $($argument),*)),
            _ => dispatch!($level, simd => $function::<_, u64x8<_>, 8>(simd, $masks.table_mut(), $($argument),*)),
        }
    };
}

type MaskTable<const WORDS: usize> = [[u64; WORDS]; SLOT_COUNT];

impl MaskMemory {
    pub fn new() -> Self {
        Self { memory: vec![0; (SLOT_COUNT + 1) * BLOCK_ROWS / 64], words_per_mask: 0 }
    }

    fn aligned_memory_mut(&mut self) -> &mut [u64] {
        let start = self.memory.as_ptr().align_offset(64);
        &mut self.memory[start..]
    }

    #[inline(always)]
    fn table_mut<const WORDS: usize>(&mut self) -> &mut MaskTable<WORDS> {
        self.aligned_memory_mut().as_chunks_mut().0.first_chunk_mut().expect("the memory is sized for the widest masks")
    }

    /// Sets the mask width for a block of `row_count` rows, and initializes the constant masks.
    pub fn start_block(&mut self, row_count: usize) {
        self.words_per_mask = row_count.div_ceil(64).next_power_of_two().max(2);
        self.mask_mut(NO_ROWS).fill(0);
        self.mask_mut(ALL_ROWS).fill(u64::MAX);
    }

    #[inline(always)]
    fn mask_mut(&mut self, slot: Slot) -> &mut [u64] {
        let word_count = self.words_per_mask;
        &mut self.aligned_memory_mut()[usize::from(slot) * word_count..][..word_count]
    }

    /// Sets the mask in `slot` to the rows whose digit is greater than `bound`.
    #[inline(always)]
    pub fn compare_digits<S: Simd>(&mut self, simd: S, slot: Slot, digits: &RowBytes, bound: u8) {
        for (word, digits) in self.mask_mut(slot).iter_mut().zip(digits.0.as_chunks::<64>().0) {
            *word = u8x64::from_slice(simd, digits).bitcast::<i8x64<S>>().simd_gt(bound.cast_signed()).to_bitmask();
        }
    }

    pub fn execute(&mut self, level: Level, instructions: &[Instruction]) {
        dispatch_mask_width!(self, level, execute_instructions(instructions));
    }

    /// Computes the masks of a chunk of sets, which start at `first_slot`. See [`compute_chunk_masks`].
    pub fn compute_set_masks(&mut self, level: Level, chunk_words: &[u32], offsets: &[usize], first_slot: Slot) {
        dispatch_mask_width!(self, level, write_set_masks(chunk_words, offsets, first_slot));
    }

    /// Executes each of `programs`, and writes its result to the corresponding element of `leaf_codes`.
    pub fn compute_leaf_codes(&mut self, level: Level, programs: &[TreeProgram], leaf_codes: &mut [LeafCodes]) {
        dispatch_mask_width!(self, level, execute_programs(programs, leaf_codes));
    }
}

#[inline(always)]
fn write_set_masks<S: Simd, V: SimdInt<S, Element = u64>, const WORDS: usize>(
    simd: S,
    table: &mut MaskTable<WORDS>,
    chunk_words: &[u32],
    offsets: &[usize],
    first_slot: Slot,
) {
    let masks = table[usize::from(first_slot)..].first_chunk_mut().expect("the compiler allocates slots for all sets");
    compute_chunk_masks::<S, V, WORDS>(simd, chunk_words, offsets, masks);
}

#[inline(always)]
fn execute_instructions<S: Simd, V: SimdInt<S, Element = u64>, const WORDS: usize>(
    simd: S,
    table: &mut MaskTable<WORDS>,
    instructions: &[Instruction],
) {
    for instruction in instructions {
        let condition = V::from_slice(simd, &table[usize::from(instruction.condition)]);
        let if_set = V::from_slice(simd, &table[usize::from(instruction.if_set)]);
        let if_clear = V::from_slice(simd, &table[usize::from(instruction.if_clear)]);
        (if_clear ^ (condition & (if_set ^ if_clear))).store_slice(&mut table[usize::from(instruction.destination)]);
    }
}

#[inline(always)]
fn execute_programs<S: Simd, V: SimdInt<S, Element = u64>, const WORDS: usize>(
    simd: S,
    table: &mut MaskTable<WORDS>,
    programs: &[TreeProgram],
    leaf_codes: &mut [LeafCodes],
) {
    let mut bit_planes = [[0; WORDS]; 16];
    for (program, codes) in programs.iter().zip(leaf_codes) {
        execute_instructions::<S, V, WORDS>(simd, table, &program.instructions);
        let bit_count = if program.leaf_count == 0 {
            for (bit_plane, &slot) in bit_planes.iter_mut().zip(&program.level_masks) {
                *bit_plane = table[usize::from(slot)];
            }
            program.level_masks.len()
        } else {
            compute_gray_code_bits::<S, V, WORDS>(
                simd,
                &mut table[FIRST_LEAF_SLOT..],
                program.leaf_count,
                &mut bit_planes,
            )
        };

        transpose_bit_planes(simd, &bit_planes[..bit_count.min(8)], &mut codes.low_bytes);
        if bit_count > 8 {
            transpose_bit_planes(simd, &bit_planes[8..bit_count], &mut codes.high_bytes);
        }
    }
}

/// Writes the bits of the Gray code of each row's leaf number to `bit_planes`, and returns the number of bits.
/// The Gray codes of `n - 1` and `n` differ only in the lowest set bit of `n`.
#[inline(always)]
fn compute_gray_code_bits<S: Simd, V: SimdInt<S, Element = u64>, const WORDS: usize>(
    simd: S,
    leaf_masks: &mut [[u64; WORDS]],
    leaf_count: usize,
    bit_planes: &mut [[u64; WORDS]; 16],
) -> usize {
    leaf_masks[leaf_count..][..LEAF_CHUNK_SIZE].fill([0; WORDS]);
    let mut low_planes = [V::splat(simd, 0); 3];
    let chunks = &leaf_masks.as_chunks::<LEAF_CHUNK_SIZE>().0[..leaf_count.div_ceil(LEAF_CHUNK_SIZE)];
    for (chunk_index, chunk) in chunks.iter().enumerate() {
        let mut masks = [V::splat(simd, 0); LEAF_CHUNK_SIZE];
        for index in 0..LEAF_CHUNK_SIZE {
            masks[index] = V::from_slice(simd, &chunk[index]);
        }
        low_planes = [
            low_planes[0] ^ masks[1] ^ masks[3] ^ masks[5] ^ masks[7],
            low_planes[1] ^ masks[2] ^ masks[6],
            low_planes[2] ^ masks[4],
        ];
        if chunk_index > 0 {
            // A power of two is the first chunk to write its plane, whose stale contents are then discarded.
            let bit_plane = &mut bit_planes[(3 + chunk_index.trailing_zeros() as usize) % 16];
            let previous_bits = V::from_slice(simd, bit_plane)
                & V::splat(simd, if chunk_index.is_power_of_two() { 0 } else { u64::MAX });
            (previous_bits ^ masks[0]).store_slice(bit_plane);
        }
    }
    for index in 0..3 {
        low_planes[index].store_slice(&mut bit_planes[index]);
    }
    leaf_count.next_power_of_two().ilog2() as usize
}

/// Converts up to 8 `bit_planes` to one byte per row.
#[inline(always)]
fn transpose_bit_planes<S: Simd, const WORDS: usize>(simd: S, bit_planes: &[[u64; WORDS]], output: &mut RowBytes) {
    let mut codes = [u8x64::splat(simd, 0); WORDS];
    let mut bit_value = u8x64::splat(simd, 1);
    for bit_plane in bit_planes {
        for word in 0..WORDS {
            codes[word] = mask8x64::from_bitmask(simd, bit_plane[word]).select(codes[word] + bit_value, codes[word]);
        }
        bit_value += bit_value;
    }
    for (codes, bytes) in codes.into_iter().zip(output.0.as_chunks_mut::<64>().0) {
        codes.store_slice(bytes);
    }
}
