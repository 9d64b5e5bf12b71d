//! The identifier of a job.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// Displayed as 16 hexadecimal digits, so it is always safe in a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl FromStr for JobId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match u64::from_str_radix(text, 16) {
            Ok(number) if text.len() == 16 => Ok(Self(number)),
            _ => Err(Error::bad_input(format!("{text:?} is not a job id, which has 16 hexadecimal digits"))),
        }
    }
}
