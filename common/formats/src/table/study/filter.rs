//! The conditions of `--filter`.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const SYNTAX_HINT: &str = "write COLUMN>NUMBER (also <, <=, >=), COLUMN=A,B, COLUMN!=A,B, or COLUMN alone for a gate";

#[derive(Clone, Debug, PartialEq)]
pub struct RowFilter {
    /// A name or a marker.
    pub column: String,
    pub condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    /// A number in this closed interval.
    Within(f64, f64),
    /// One of `texts`, or one of `numbers` however it is written.
    OneOf { texts: Vec<String>, numbers: Vec<f64>, is_negated: bool },
    /// True, or a number other than 0.
    IsTrue,
}

impl RowFilter {
    pub fn parse(filter: &str) -> Result<Self> {
        let reject = |problem: &str| Error::bad_input(format!("filter {filter:?} {problem}")).with_hint(SYNTAX_HINT);
        // The last operator counts, since a channel may be named <FITC-A>.
        let end = filter.rfind(['<', '>', '=']).map_or(0, |index| index + 1);
        let (head, operand) = (&filter[..end], filter[end..].trim());
        let operator = ["<=", ">=", "==", "!=", "<", ">", "="].into_iter().find(|operator| head.ends_with(operator));
        let column = operator.map_or(filter, |operator| &head[..end - operator.len()]).trim().to_owned();
        let parse_bound =
            || operand.parse::<f64>().ok().filter(|it| it.is_finite()).ok_or_else(|| reject("has no number"));
        let condition = match operator {
            _ if column.is_empty() => return Err(reject("names no column")),
            None => Condition::IsTrue,
            Some("<") => Condition::Within(f64::NEG_INFINITY, parse_bound()?.next_down()),
            Some("<=") => Condition::Within(f64::NEG_INFINITY, parse_bound()?),
            Some(">") => Condition::Within(parse_bound()?.next_up(), f64::INFINITY),
            Some(">=") => Condition::Within(parse_bound()?, f64::INFINITY),
            Some(_) if operand.is_empty() => return Err(reject("has no value")),
            Some(operator) => {
                let items = operand.split(',').map(|item| item.trim().trim_matches(['"', '\'']));
                let numbers = items.clone().filter_map(|item| parse_number(item.as_bytes())).collect();
                let texts = items.chain([operand]).map(String::from).collect();
                Condition::OneOf { texts, numbers, is_negated: operator == "!=" }
            }
        };
        Ok(Self { column, condition })
    }
}

impl Condition {
    /// `value` is as a CSV output shows it. A missing value, which is empty, satisfies no condition.
    pub fn is_satisfied_by(&self, value: &[u8]) -> bool {
        match self {
            _ if value.is_empty() => false,
            Self::Within(min, max) => parse_number(value).is_some_and(|number| (*min..=*max).contains(&number)),
            Self::OneOf { texts, numbers, is_negated } => {
                let is_listed = texts.iter().any(|text| text.as_bytes() == value)
                    || parse_number(value).is_some_and(|number| numbers.contains(&number));
                is_listed != *is_negated
            }
            Self::IsTrue => parse_number(value).is_some_and(|number| number != 0.0),
        }
    }
}

/// Booleans are 0 and 1.
fn parse_number(text: &[u8]) -> Option<f64> {
    let parse_boolean = || [&b"false"[..], b"true"].iter().position(|name| text.eq_ignore_ascii_case(name));
    fast_float2::parse(text).ok().filter(|it: &f64| !it.is_nan()).or_else(|| parse_boolean().map(|it| it as f64))
}
