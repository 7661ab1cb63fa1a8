//! The `PROBIT` post-transform.

use std::f64::consts::{SQRT_2, TAU};

/// Computes the quantile function of the standard normal distribution.
pub(super) fn compute_probit(probability: f64) -> f64 {
    let tail = probability.min(1.0 - probability);
    if tail <= 0.0 || probability.is_nan() {
        return if tail == 0.0 { f64::INFINITY.copysign(probability - 0.5) } else { f64::NAN };
    }

    // The logarithm of the CDF is concave, so Newton's method converges from any initial value below the root.
    let mut x = -(-2.0 * (2.0 * tail).ln()).sqrt();
    for _ in 0..8 {
        let cdf = 0.5 * libm::erfc(-x / SQRT_2);
        let density = (-0.5 * x * x).exp() / TAU.sqrt();
        x -= (cdf / tail).ln() * cdf / density;
    }
    x.copysign(probability - 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probit_inverts_normal_cdf() {
        for probability in [1e-300, 1e-20, 1e-3, 0.2, 0.4999, 0.5, 0.75, 0.975] {
            let actual = 0.5 * libm::erfc(-compute_probit(probability) / SQRT_2);
            assert!((actual / probability - 1.0).abs() < 1e-12, "cdf(probit({probability})) is {actual}");
        }
        assert_eq!(compute_probit(0.0), f64::NEG_INFINITY);
        assert_eq!(compute_probit(1.0), f64::INFINITY);
        assert!(compute_probit(1.5).is_nan() && compute_probit(-0.5).is_nan());
    }
}
