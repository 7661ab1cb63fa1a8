//! CityHash64 in version 1.0, by Geoff Pike and Jyrki Alakuijala. Later versions return other values.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xc3a5_c85c_97cb_3127);
const K1: Word = Wrapping(0xb492_b66f_be98_f273);
const K2: Word = Wrapping(0x9ae1_6a3b_2f90_404f);
const K3: Word = Wrapping(0xc949_d7c7_509e_6557);
const PAIR_MULTIPLIER: Word = Wrapping(0x9ddf_ea08_eb38_2d69);

const BLOCK_SIZE: usize = 64;

/// Returns the hash of `bytes`.
pub(crate) fn compute_city_hash(bytes: &[u8]) -> u64 {
    let hash = match bytes.len() {
        0 => K2,
        1..=3 => hash_1_to_3_bytes(bytes),
        4..=8 => hash_4_to_8_bytes(bytes),
        9..=16 => hash_9_to_16_bytes(bytes),
        17..=32 => hash_17_to_32_bytes(bytes),
        33..=64 => hash_33_to_64_bytes(bytes),
        _ => hash_blocks(bytes),
    };
    hash.0
}

/// Reads the little-endian integer of `SIZE` bytes at `offset`.
fn read_integer<const SIZE: usize>(bytes: &[u8], offset: usize) -> Word {
    let mut buffer = [0; 8];
    buffer[..SIZE].copy_from_slice(&bytes[offset..][..SIZE]);
    Wrapping(u64::from_le_bytes(buffer))
}

fn read_word(bytes: &[u8], offset: usize) -> Word {
    read_integer::<8>(bytes, offset)
}

fn read_word_from_end(bytes: &[u8], distance: usize) -> Word {
    read_word(bytes, bytes.len() - distance)
}

fn get_length(bytes: &[u8]) -> Word {
    Wrapping(bytes.len() as u64)
}

fn rotate_right(word: Word, bit_count: u32) -> Word {
    Wrapping(word.0.rotate_right(bit_count))
}

fn mix_high_bits(word: Word) -> Word {
    word ^ (word >> 47)
}

fn hash_pair(low: Word, high: Word) -> Word {
    let mixed = mix_high_bits((low ^ high) * PAIR_MULTIPLIER);
    mix_high_bits((high ^ mixed) * PAIR_MULTIPLIER) * PAIR_MULTIPLIER
}

fn hash_1_to_3_bytes(bytes: &[u8]) -> Word {
    let [first, middle, last] = [0, bytes.len() / 2, bytes.len() - 1].map(|offset| read_integer::<1>(bytes, offset));
    mix_high_bits(((first + (middle << 8)) * K2) ^ ((get_length(bytes) + (last << 2)) * K3)) * K2
}

fn hash_4_to_8_bytes(bytes: &[u8]) -> Word {
    hash_pair(get_length(bytes) + (read_integer::<4>(bytes, 0) << 3), read_integer::<4>(bytes, bytes.len() - 4))
}

fn hash_9_to_16_bytes(bytes: &[u8]) -> Word {
    let last = read_word_from_end(bytes, 8);
    hash_pair(read_word(bytes, 0), rotate_right(last + get_length(bytes), bytes.len() as u32)) ^ last
}

fn hash_17_to_32_bytes(bytes: &[u8]) -> Word {
    let first = read_word(bytes, 0) * K1;
    let second = read_word(bytes, 8);
    let second_last = read_word_from_end(bytes, 16) * K0;
    let last = read_word_from_end(bytes, 8) * K2;
    hash_pair(
        rotate_right(first - second, 43) + rotate_right(last, 30) + second_last,
        first + rotate_right(second ^ K3, 20) - last + get_length(bytes),
    )
}

fn hash_33_to_64_bytes(bytes: &[u8]) -> Word {
    // Reduces the first 32 bytes of `half` to two words.
    let hash_half = |half: &[u8], seed: Word| {
        let [first, second, third, fourth] = [0, 8, 16, 24].map(|offset| read_word(half, offset));
        let start = first + seed;
        let sum = start + second + third;
        let rotations = rotate_right(start + fourth, 52) + rotate_right(start, 37) + rotate_right(start + second, 7);
        [sum + fourth, rotations + rotate_right(sum, 31)]
    };
    let head = hash_half(bytes, (get_length(bytes) + read_word_from_end(bytes, 16)) * K0);
    let tail = hash_half(&bytes[bytes.len() - 32..], read_word(bytes, 16));
    let mixed = mix_high_bits((head[0] + tail[1]) * K2 + (tail[0] + head[1]) * K0);
    mix_high_bits(mixed * K0 + head[1]) * K2
}

/// Reduces the first 32 of `bytes` and two seeds to two words.
fn hash_half_block(bytes: &[u8], first_seed: Word, second_seed: Word) -> [Word; 2] {
    let [first, second, third, fourth] = [0, 8, 16, 24].map(|offset| read_word(bytes, offset));
    let start = first + first_seed;
    let sum = start + second + third;
    [sum + fourth, rotate_right(second_seed + start + fourth, 21) + rotate_right(sum, 44) + start]
}

/// Hashes more than one block. The last 64 bytes initialize the state, whose words have their published names.
fn hash_blocks(bytes: &[u8]) -> Word {
    let length = get_length(bytes);
    let last_block = &bytes[bytes.len() - BLOCK_SIZE..];
    let seed = read_word_from_end(bytes, 16) ^ K1;
    let mut v = hash_half_block(last_block, length, seed);
    let mut w = hash_half_block(&last_block[32..], length * K1, K0);
    let mut z = (read_word_from_end(bytes, 56) ^ K0) + mix_high_bits(v[1]) * K1;
    let mut x = rotate_right(z + read_word(bytes, 0), 39) * K1;
    let mut y = rotate_right(seed, 33) * K1;

    for block in bytes[..bytes.len() - 1].as_chunks::<BLOCK_SIZE>().0 {
        x = (rotate_right(x + y + v[0] + read_word(block, 16), 37) * K1) ^ w[1];
        y = (rotate_right(y + v[1] + read_word(block, 48), 42) * K1) ^ v[0];
        z = rotate_right(z ^ w[0], 33);
        v = hash_half_block(block, v[1] * K1, x + w[0]);
        w = hash_half_block(&block[32..], z + w[1], y);
        std::mem::swap(&mut x, &mut z);
    }
    hash_pair(hash_pair(v[0], w[0]) + mix_high_bits(y) * K1 + z, hash_pair(v[1], w[1]) + x)
}
