//! Run-time detection and selection of the SIMD instruction set.

use std::sync::OnceLock;

use fearless_simd::Fallback;

const MAX_LEVEL_VARIABLE: &str = "SPOTSNE_SIMD";

/// Proof that this CPU supports an instruction set.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    Scalar(Fallback),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
}

#[derive(Debug, thiserror::Error)]
#[error("{MAX_LEVEL_VARIABLE} must be scalar, neon, avx2 or avx512, got \"{0}\"")]
pub struct UnknownLevelError(String);

impl Level {
    /// Returns the levels that this CPU supports, in ascending order of speed.
    pub fn available() -> Vec<Level> {
        let detected = fearless_simd::Level::new();
        let mut levels = vec![Level::Scalar(Fallback::new())];
        #[cfg(target_arch = "aarch64")]
        levels.extend(detected.as_neon().map(Level::Neon));
        #[cfg(target_arch = "x86_64")]
        levels.extend(detected.as_avx2().map(Level::Avx2).into_iter().chain(detected.as_avx512().map(Level::Avx512)));
        levels
    }

    /// Returns the fastest level up to `SPOTSNE_SIMD`. Call this at start-up to report an invalid value.
    pub fn from_environment() -> Result<Level, UnknownLevelError> {
        let max_name = std::env::var(MAX_LEVEL_VARIABLE).ok().filter(|max_name| !max_name.is_empty());
        Level::select_at_most(max_name.as_deref().unwrap_or("avx512"))
    }

    /// Returns the cached level that [`dispatch!`](crate::dispatch) uses; an invalid `SPOTSNE_SIMD` selects scalar
    /// code.
    pub fn current() -> Level {
        static CURRENT: OnceLock<Level> = OnceLock::new();
        *CURRENT.get_or_init(|| Level::from_environment().unwrap_or(Level::Scalar(Fallback::new())))
    }

    pub fn name(self) -> &'static str {
        match self {
            Level::Scalar(_) => "scalar",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "neon",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "avx512",
        }
    }

    fn select_at_most(max_name: &str) -> Result<Level, UnknownLevelError> {
        let rank = |name: &str| ["scalar", "neon", "avx2", "avx512"].iter().position(|known| *known == name);
        let allowed = Level::available().into_iter().rfind(|level| rank(level.name()) <= rank(max_name));
        allowed.ok_or_else(|| UnknownLevelError(max_name.to_owned()))
    }
}

/// Evaluates an expression with a [`Simd`](crate::Simd) token: `dispatch!(simd => kernel(simd, data))`.
///
/// `dispatch!(level, simd => ...)` uses the given `level`, so that tests can compare instruction sets.
#[macro_export]
macro_rules! dispatch {
    ($simd:ident => $work:expr) => {
        $crate::dispatch!($crate::Level::current(), $simd => $work)
    };
    ($level:expr, $simd:ident => $work:expr) => {
        match $level {
            $crate::Level::Scalar($simd) => $work,
            #[cfg(target_arch = "aarch64")]
            $crate::Level::Neon($simd) => $crate::Simd::vectorize($simd, #[inline(always)] || $work),
            #[cfg(target_arch = "x86_64")]
            $crate::Level::Avx2($simd) => $crate::Simd::vectorize($simd, #[inline(always)] || $work),
            #[cfg(target_arch = "x86_64")]
            $crate::Level::Avx512($simd) => $crate::Simd::vectorize($simd, #[inline(always)] || $work),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_name_selects_that_level_and_unknown_name_is_rejected() {
        for level in Level::available() {
            assert_eq!(Level::select_at_most(level.name()).unwrap().name(), level.name());
        }
        assert!(Level::select_at_most("avx3").is_err());
    }
}
