// Float functions that replace the drivers' built-ins where those are not precise enough. A shader compiler may
// assume that NaN and infinity do not occur, and may flush subnormals, so special values are detected by their bits.
// Blank lines separate the functions. A kernel includes only those that it calls, and each may call only earlier ones.

fn abs_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & 0x7fffffffu;
}

fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn is_nan(x: f32) -> bool {
    return abs_bits(x) > 0x7f800000u;
}

fn is_infinite(x: f32) -> bool {
    return abs_bits(x) == 0x7f800000u;
}

fn precise_abs(x: f32) -> f32 {
    return from_bits(abs_bits(x));
}

fn precise_neg(x: f32) -> f32 {
    return from_bits(bitcast<u32>(x) ^ 0x80000000u);
}

fn copy_sign(x: f32, sign_source: f32) -> f32 {
    return from_bits(abs_bits(x) | (bitcast<u32>(sign_source) & 0x80000000u));
}

// Maps `x` to an integer with the same ordering. +0 and -0 are equal, and NaN is the maximum.
fn to_order_key(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select(select(bits + 0x80000000u, 0u - bits, bits >= 0x80000000u), 0xffffffffu, is_nan(x));
}

fn is_less(a: f32, b: f32) -> bool {
    return (to_order_key(a) < to_order_key(b)) & !is_nan(b);
}

fn is_equal(a: f32, b: f32) -> bool {
    return (to_order_key(a) == to_order_key(b)) & !is_nan(b);
}

fn select_float(condition: bool, if_true: f32, if_false: f32) -> f32 {
    return from_bits(select(bitcast<u32>(if_false), bitcast<u32>(if_true), condition));
}

fn propagate_nan(x: f32, result: f32) -> f32 {
    return select_float(is_nan(x), x, result);
}

// Correctly rounded as in IEEE 754, unlike GPU division: the last bit can change the result of a tree split.
fn precise_div(a: f32, b: f32) -> f32 {
    let exponents = vec2(abs_bits(a), abs_bits(b)) >> vec2(23u);
    let divisor = (abs_bits(b) & 0x7fffffu) | 0x800000u;
    let significand = (abs_bits(a) & 0x7fffffu) | 0x800000u;
    let shift = u32(significand < divisor);
    let dividend = significand << shift;
    let estimate = u32(f32(dividend) / f32(divisor) * 8388608.0);
    // The remainder is small, so its low 32 bits represent it exactly.
    let remainder = (dividend << 23u) - estimate * divisor;
    let rounded = estimate + (2u * remainder + 33u * divisor) / (2u * divisor) - 16u;
    let exponent = exponents.x + 126u - exponents.y - shift;
    let are_normal = all(exponents - 1u < vec2(254u)) & (exponent < 254u);
    let sign_bit = (bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u;
    return select_float(are_normal, from_bits(sign_bit | ((exponent << 23u) + rounded)), a / b);
}

// The exact remainder, with the sign of `a`. The long division processes 7 bits per iteration.
fn precise_fmod(a: f32, b: f32) -> f32 {
    let bits = vec2(abs_bits(a), abs_bits(b));
    let exponents = max(bits >> vec2(23u), vec2(1u));
    let significands = bits - ((exponents - 1u) << vec2(23u));
    let divisor = max(significands.y, 1u);
    var remainder = significands.x % divisor;
    for (var remaining_bits = i32(exponents.x) - i32(exponents.y); remaining_bits > 0; remaining_bits -= 7) {
        remainder = (remainder << u32(min(remaining_bits, 7))) % divisor;
    }
    let shift = min(countLeadingZeros(remainder) - 8u, exponents.y - 1u);
    let result = select((remainder << shift) + ((exponents.y - 1u - shift) << 23u), 0u, remainder == 0u);
    let is_undefined = (bits.x >= 0x7f800000u) | is_nan(b) | (bits.y == 0u);
    return select_float(
        is_undefined,
        from_bits(0x7fc00000u),
        select_float(bits.x < bits.y, a, copy_sign(from_bits(result), a)),
    );
}

// Rounds `x` to the nearest float16 value.
fn round_to_f16(x: f32) -> f32 {
    let bits = abs_bits(x);
    let normal = (bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u;
    let subnormal = round(precise_abs(x) * 16777216.0) * 5.9604644775390625e-8;
    let rounded = select_float(
        bits < 0x38800000u,
        subnormal,
        from_bits(select(normal, 0x7f800000u, normal > 0x477fe000u)),
    );
    return propagate_nan(x, copy_sign(rounded, x));
}

fn precise_exp(x: f32) -> f32 {
    let exponent = round(clamp(x, -104.0, 89.0) * 1.442695);
    let r = fma(exponent, 2.1219444e-4, fma(exponent, -0.693359375, clamp(x, -104.0, 89.0)));
    let series =
        1.0 + r + r * r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * (1.0 / 720 + r / 5040)))));
    // Adding to the exponent bits avoids intermediate overflow and underflow.
    let bits = bitcast<i32>(series) + (i32(exponent) << 23u);
    let subnormal_bits = u32(from_bits(u32(bits + (149 << 23u))) + 0.5);
    let result = select_float(
        x < -87.0 && bits < 0x800000,
        from_bits(subnormal_bits),
        from_bits(min(u32(bits), 0x7f800000u)),
    );
    return propagate_nan(x, result);
}

fn precise_expm1(x: f32) -> f32 {
    let series = x + x * x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x / 5040)))));
    return select_float(is_less(precise_abs(x), 0.35), series, precise_exp(x) - 1.0);
}

// Computes ln(1 + f) for small `f`.
fn log1p_series(f: f32) -> f32 {
    let s = f / (2.0 + f);
    let z = s * s;
    return f - s * (f - z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9)))));
}

fn precise_log(x: f32) -> f32 {
    let is_subnormal = abs_bits(x) < 0x800000u;
    let bits = bitcast<i32>(select_float(is_subnormal, f32(abs_bits(x)), x));
    let exponent = (bits - 0x3f3504f3) >> 23u;
    let significand = bitcast<f32>(bits - (exponent << 23u));
    let result = log1p_series(significand - 1.0) + f32(exponent - 149 * i32(is_subnormal)) * 0.6931472;
    let special_result = select_float(
        abs_bits(x) == 0u,
        from_bits(0xff800000u),
        select_float(is_less(x, 0.0), from_bits(0x7fc00000u), x),
    );
    return select_float(bitcast<u32>(x) - 1u < 0x7f7fffffu, result, special_result);
}

fn precise_log1p(x: f32) -> f32 {
    return select_float(is_less(precise_abs(x), 0.29), log1p_series(x), precise_log(1.0 + x));
}

fn precise_sqrt(x: f32) -> f32 {
    return select_float(is_less(x, 0.0), from_bits(0x7fc00000u), select_float(abs_bits(x) >= 0x7f800000u, x, sqrt(x)));
}

fn precise_pow(x: f32, y: f32) -> f32 {
    let is_integer = is_equal(y, trunc(y));
    var magnitude = precise_exp(y * precise_log(precise_abs(x)));
    if (is_integer && abs(y) <= 16.0) {
        magnitude = 1.0;
        for (var bit = 16u; bit > 0u; bit >>= 1u) {
            magnitude = magnitude * magnitude * select_float((u32(abs(y)) & bit) != 0u, precise_abs(x), 1.0);
        }
        magnitude = select_float(y < 0.0, precise_div(1.0, magnitude), magnitude);
    }
    let is_odd = is_integer && abs(y) < 16777216.0 && (u32(abs(y)) & 1u) == 1u;
    // LLVM 15, which lavapipe uses, miscompiles a copy of the sign bit here for AVX-512.
    let sign_factor = select(1.0, -1.0, is_odd & (bitcast<i32>(x) < 0));
    let result = select_float(
        is_less(x, 0.0) && !is_integer && !is_infinite(x),
        from_bits(0x7fc00000u),
        magnitude * sign_factor,
    );
    return select_float(is_equal(x, 1.0) || (is_equal(x, -1.0) && is_infinite(y)), 1.0, result);
}

// Preserves relative precision for results near 0.
fn precise_sigmoid(x: f32) -> f32 {
    let exp_neg_abs = precise_exp(-precise_abs(x));
    return propagate_nan(x, select_float(is_less(x, 0.0), exp_neg_abs, 1.0) / (1.0 + exp_neg_abs));
}

fn precise_tanh(x: f32) -> f32 {
    let expm1 = precise_expm1(-2.0 * precise_abs(x));
    return propagate_nan(x, copy_sign(expm1 / (2.0 + expm1), x));
}

// Computes sin(|x| + quadrant_offset * π/2). The range reduction is in fixed point.
fn sin_with_quadrant(x: f32, quadrant_offset: u32) -> f32 {
    // The fractional bits of 1 / 2π, preceded by 32 zero bits.
    var inverse_two_pi =
        array<u32, 7>(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
    let significand = (abs_bits(x) & 0x7fffffu) | 0x800000u;
    let bit_offset = clamp(abs_bits(x) >> 23u, 118u, 254u) - 118u;
    let word_index = bit_offset / 32u;
    let shift = bit_offset % 32u;
    let high = (inverse_two_pi[word_index] << shift) | ((inverse_two_pi[word_index + 1u] >> 1u) >> (31u - shift));
    let low = (inverse_two_pi[word_index + 1u] << shift) | ((inverse_two_pi[word_index + 2u] >> 1u) >> (31u - shift));
    let carry = f32(significand) * f32(low) * 2.3283064365386963e-10;
    let is_small = abs_bits(x) < 0x3f490fdbu;
    let phase = select(significand * high + u32(carry + 0.5), 0u, is_small);
    let quadrant = (phase + 0x20000000u) >> 30u;
    let r = select_float(
        is_small,
        precise_abs(x),
        f32(bitcast<i32>(phase - (quadrant << 30u))) * 1.4629180792671596e-9,
    );
    let z = r * r;
    let sine = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z / 362880)));
    let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 - z / 3628800))));
    let result = select_float(((quadrant + quadrant_offset) & 1u) == 0u, sine, cosine);
    let signed_result = select_float(((quadrant + quadrant_offset) & 2u) == 0u, result, precise_neg(result));
    return select_float(abs_bits(x) >= 0x7f800000u, from_bits(0x7fc00000u), signed_result);
}

fn precise_sin(x: f32) -> f32 {
    return sin_with_quadrant(x, 2u * (bitcast<u32>(x) >> 31u));
}

fn precise_cos(x: f32) -> f32 {
    return sin_with_quadrant(x, 1u);
}

fn precise_atan(x: f32) -> f32 {
    let magnitude = precise_abs(x);
    let is_large = is_less(2.4142137, magnitude);
    let is_small = is_less(magnitude, 0.41421357);
    let r = select_float(
        is_large,
        -1.0 / min(magnitude, 1e30),
        select_float(is_small, magnitude, (magnitude - 1.0) / (magnitude + 1.0)),
    );
    let z = r * r;
    let high_terms = 1.0 / 9 + z * (-1.0 / 11 + z * (1.0 / 13 + z * (-1.0 / 15 + z / 17)));
    let series = r + r * z * (-1.0 / 3 + z * (1.0 / 5 + z * (-1.0 / 7 + z * high_terms)));
    return propagate_nan(
        x,
        copy_sign(series + select_float(is_large, 1.5707964, select_float(is_small, 0.0, 0.7853982)), x),
    );
}

// For x >= 0, exp(x²) erfc(x) is approximated by a polynomial in `t`.
fn precise_erfc(x: f32) -> f32 {
    let magnitude = min(precise_abs(x), 11.0);
    let t = 1.0 / (1.0 + 0.4 * magnitude);
    let high_terms = 0.08122972 + t * (0.08585044 + t * (0.085819244 + t * (-0.1411984 + t * 0.04143239)));
    let polynomial = t * (0.2256356 + t * (0.22642 + t * (0.20205103 + t * (0.19276003 + t * high_terms))));
    let tail = polynomial * precise_exp(-magnitude * magnitude);
    return propagate_nan(x, select_float(is_less(x, 0.0), 2.0 - tail, tail));
}

fn precise_erf(x: f32) -> f32 {
    let z = x * x;
    let series = 1.1283792 * x * (1.0 + z * (-1.0 / 3 + z * (0.1 + z * (-1.0 / 42 + z * (1.0 / 216 - z / 1320)))));
    return select_float(is_less(precise_abs(x), 0.5), series, copy_sign(1.0 - precise_erfc(precise_abs(x)), x));
}

// The quantile function of the standard normal distribution, by Newton's method starting below the root.
fn precise_probit(probability: f32) -> f32 {
    let tail = min(probability, 1.0 - probability);
    var x = -sqrt(max(-2.0 * precise_log(2.0 * max(tail, 1e-36)), 0.0));
    for (var iteration = 0; iteration < 8; iteration++) {
        let cdf = 0.5 * precise_erfc(x * -0.70710677);
        // Near a probability of 0.5, working with the differences from 0.5 avoids cancellation.
        let log_ratio = select_float(
            tail > 0.25,
            precise_log1p((0.5 * precise_erf(x * 0.70710677) - (tail - 0.5)) / tail),
            precise_log(cdf / tail),
        );
        x -= log_ratio * cdf * 2.5066283 * precise_exp(0.5 * x * x);
    }
    let special_result = from_bits(select(0x7fc00000u, 0x7f800000u, is_equal(tail, 0.0)));
    return propagate_nan(
        probability,
        copy_sign(select_float(is_less(0.0, tail), x, special_result), probability - 0.5),
    );
}
