//! Interpolation kernels.

/// How nearest-neighbor interpolation rounds a coordinate to an index.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variant names are self-explanatory")]
pub enum NearestMode {
    HalfDown,
    HalfUp,
    HalfEven,
    Down,
    Up,
}

impl NearestMode {
    fn round(self, coordinate: f64) -> f64 {
        match self {
            Self::HalfDown => (coordinate - 0.5).ceil(),
            Self::HalfUp => (coordinate + 0.5).floor(),
            Self::HalfEven => coordinate.round_ties_even(),
            Self::Down => coordinate.floor(),
            Self::Up => coordinate.ceil(),
        }
    }
}

/// How the value at a fractional coordinate is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    /// Copies the nearest element.
    Nearest(NearestMode),
    /// Interpolates two elements along each axis.
    Linear,
    /// Interpolates four elements along each axis, by Keys' cubic kernel with this coefficient.
    Cubic(f32),
}

impl Interpolation {
    /// Returns the indices around `coordinate` with their weights. A `scale` below 1 widens the kernel.
    pub fn compute_taps(self, coordinate: f64, scale: f64) -> impl Iterator<Item = (i64, f64)> {
        let get_support =
            |radius: f64| ((coordinate - radius / scale).floor() + 1.0, (coordinate + radius / scale).ceil() - 1.0);
        let (first_index, last_index) = match self {
            Self::Nearest(mode) => {
                let nearest_index = mode.round(coordinate);
                (nearest_index, nearest_index)
            }
            Self::Linear => get_support(1.0),
            Self::Cubic(_) => get_support(2.0),
        };
        let indices = first_index as i64..=last_index as i64;
        indices.map(move |index| (index, self.compute_weight((index as f64 - coordinate).abs() * scale)))
    }

    #[inline]
    fn compute_weight(self, distance: f64) -> f64 {
        match self {
            Self::Nearest(_) => 1.0,
            Self::Linear => 1.0 - distance,
            Self::Cubic(coefficient) => {
                let coefficient = f64::from(coefficient);
                if distance <= 1.0 {
                    ((coefficient + 2.0) * distance - coefficient - 3.0) * distance * distance + 1.0
                } else {
                    coefficient * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
                }
            }
        }
    }
}
