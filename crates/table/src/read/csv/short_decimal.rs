//! Parses decimals of up to 15 digits without a branch on their sign or length, which the processor would mispredict.

/// The number of bytes that [`parse_short_decimal`] may read: a sign, a point and three words.
const WINDOW_BYTES: usize = 26;
/// Any integer of this many digits is a float64.
const MAX_DIGITS: usize = 15;

const POWERS_OF_TEN: [u64; MAX_DIGITS + 1] = {
    let mut powers = [1; MAX_DIGITS + 1];
    let mut exponent = 1;
    while exponent <= MAX_DIGITS {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

/// Returns the value and the number of the digits at the start of the eight bytes at `offset`.
#[inline]
fn parse_digits(window: &[u8; WINDOW_BYTES], offset: usize) -> Option<(u64, usize)> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let digits = u64::from_le_bytes(*window.get(offset..)?.first_chunk()?) ^ (ONES * u64::from(b'0'));
    // The high bit of a byte is set if the byte exceeds 9.
    let non_digits = (((digits & (ONES * 0x7f)) + ONES * (0x80 - 10)) | digits) & (ONES * 0x80);
    let count = non_digits.trailing_zeros() / 8;
    // The shift replaces the other bytes with leading zeros. Each step then merges adjacent groups of digits.
    let digits = digits.unbounded_shl(64 - 8 * count);
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(((quads * 10_000 + (quads >> 32)) & 0xffff_ffff, count as usize))
}

/// Parses a prefix of `bytes` such as `-12.345`, and returns the number and its length.
///
/// The quotient of two exact floats is correctly rounded. The caller must check that the number ends there.
#[inline]
pub(super) fn parse_short_decimal(bytes: &[u8]) -> Option<(f64, usize)> {
    let window: &[u8; WINDOW_BYTES] = bytes.first_chunk()?;
    let sign_length = usize::from(window[0] == b'-');
    let (integer, integer_length) = parse_digits(window, sign_length)?;
    let point_offset = sign_length + integer_length;
    if integer_length == 0 || window[point_offset] != b'.' {
        return None;
    }
    let (high, high_length) = parse_digits(window, point_offset + 1)?;
    let (low, low_length) =
        std::hint::select_unpredictable(high_length == 8, parse_digits(window, point_offset + 9)?, (0, 0));
    let fraction_length = high_length + low_length;
    if integer_length + fraction_length > MAX_DIGITS {
        return None;
    }
    let mantissa = (integer * POWERS_OF_TEN[high_length] + high) * POWERS_OF_TEN[low_length] + low;
    let magnitude = mantissa as i64 as f64 / POWERS_OF_TEN[fraction_length] as i64 as f64;
    Some((f64::from_bits(magnitude.to_bits() | (sign_length as u64) << 63), point_offset + 1 + fraction_length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_decimal_matches_standard_parser() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..100_000 {
            let sign = random.choice(["", "-"]).unwrap();
            let terminator = random.choice([",", "\n", "e5", "é", ":", "/", "."]).unwrap();
            let lengths = [random.usize(1..11), random.usize(0..19)];
            let [integer, fraction] = lengths.map(|length| String::from_iter((0..length).map(|_| random.digit(10))));
            let number = format!("{sign}{integer}.{fraction}");
            let actual = parse_short_decimal(format!("{number}{terminator}{:9<30}", "").as_bytes());
            let is_short = integer.len() <= 8 && integer.len() + fraction.len() <= MAX_DIGITS;
            let expected = is_short.then(|| (number.parse::<f64>().unwrap().to_bits(), number.len()));
            assert_eq!(actual.map(|(value, length)| (value.to_bits(), length)), expected, "{number}");
        }
    }
}
