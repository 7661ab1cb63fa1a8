//! Run-time selection of the SIMD instruction set.

use std::fmt::{self, Display};

use fearless_simd::Level;
use veronnx_onnx_ir::{Error, Result};

/// The environment variable that overrides the detected SIMD level.
const SIMD_ENV_VAR: &str = "VERONNX_SIMD";

/// A SIMD instruction set that this CPU supports.
#[derive(Clone, Copy, Debug)]
pub struct SimdLevel {
    name: &'static str,
    level: Level,
}

impl SimdLevel {
    /// Returns every level that this CPU supports, widest first.
    pub fn available() -> Vec<Self> {
        let detected = Level::new();
        let levels: &[(&str, Option<Level>)] = &[
            #[cfg(target_arch = "x86_64")]
            ("avx512", detected.as_avx512().map(Level::Avx512)),
            #[cfg(target_arch = "x86_64")]
            ("avx2", detected.as_avx2().map(Level::Avx2)),
            #[cfg(target_arch = "x86_64")]
            ("sse4.2", detected.as_sse4_2().map(Level::Sse4_2)),
            #[cfg(target_arch = "aarch64")]
            ("neon", detected.as_neon().map(Level::Neon)),
            ("baseline", Some(Level::baseline())),
        ];
        levels.iter().filter_map(|&(name, level)| Some(Self { name, level: level? })).collect()
    }

    /// Returns the level that `VERONNX_SIMD` names, or the widest supported level if the variable is unset.
    pub fn detect() -> Result<Self> {
        let levels = Self::available();
        let requested = std::env::var(SIMD_ENV_VAR).unwrap_or_default();
        let selected = levels.iter().find(|level| requested.is_empty() || requested.eq_ignore_ascii_case(level.name));
        selected.copied().ok_or_else(|| {
            let names: Vec<_> = levels.iter().map(|level| level.name).collect();
            Error::backend(format_args!(
                "{SIMD_ENV_VAR} is '{requested}', but this CPU supports only {}",
                names.join(", ")
            ))
        })
    }

    pub(crate) fn level(self) -> Level {
        self.level
    }
}

impl Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
