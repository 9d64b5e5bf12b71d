//! Parsing and validation that the options of every job kind share.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use spotsne_core::{Error, Result};

/// Deserialises options from a JSON object. A null value selects the default, and an error names its key.
pub fn parse_options<T: DeserializeOwned>(mut options: Value) -> Result<T> {
    if let Some(entries) = options.as_object_mut() {
        entries.retain(|_, value| !value.is_null());
    }
    T::deserialize(&options).map_err(|error| {
        // serde loses the key of a flattened field, so find the entry that gives the same error by itself.
        let is_cause = |(key, value): &(&String, &Value)| {
            T::deserialize(json!({ *key: value })).is_err_and(|other| other.to_string() == error.to_string())
        };
        match options.as_object().into_iter().flatten().find(is_cause) {
            Some((key, _)) if error.to_string().starts_with("unknown field") => {
                Error::bad_input(format!("unknown option `{key}`"))
            }
            Some((key, _)) => Error::bad_input(format!("invalid option `{key}`: {error}")),
            None => Error::bad_input(format!("invalid options: {error}")),
        }
    })
}

/// Applies the `conflicts_with` attributes of `T` to its serialised options, which may not come from a command line.
pub(crate) fn validate_conflicts<T: clap::Args>(options: &Value) -> Result<()> {
    let command = T::augment_args(clap::Command::new("options"));
    let is_set = |flag: &&clap::Arg| !matches!(options[flag.get_id().as_str()], Value::Null | Value::Bool(false));
    for flag in command.get_arguments().filter(is_set) {
        if let Some(other) = command.get_arg_conflicts_with(flag).into_iter().find(is_set) {
            return Err(Error::bad_input(format!("{} and {} cannot both be set", flag.get_id(), other.get_id())));
        }
    }
    Ok(())
}

/// Rejects a value of the option `name` that is outside `range` or is NaN.
pub fn validate_range<T: PartialOrd + Display>(name: &str, value: Option<T>, range: RangeInclusive<T>) -> Result<()> {
    match value.filter(|value| !range.contains(value)) {
        Some(value) => {
            Err(Error::bad_input(format!("{name} must be in [{}, {}], got {value}", range.start(), range.end())))
        }
        None => Ok(()),
    }
}

/// Rejects a value of the option `name` that is not finite as an `f32`.
pub fn validate_finite(name: &str, values: impl IntoIterator<Item = f64>) -> Result<()> {
    match values.into_iter().find(|&value| !(value as f32).is_finite()) {
        Some(value) => Err(Error::bad_input(format!("{name} must be a finite 32-bit number, got {value}"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Group {
        rate: f64,
    }

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Options {
        seed: u64,
        #[serde(flatten)]
        group: Group,
    }

    #[derive(clap::Args)]
    struct ConflictingOptions {
        #[arg(long, conflicts_with = "is_exact")]
        sample: Option<u64>,
        #[arg(long)]
        is_exact: bool,
    }

    #[test]
    fn validate_conflicts_rejects_only_options_that_are_both_set() {
        let validate = |options| validate_conflicts::<ConflictingOptions>(&options).map_err(|error| error.message);
        assert_eq!(validate(json!({"sample": 5, "is_exact": false})), Ok(()));
        assert_eq!(validate(json!({"sample": null, "is_exact": true})), Ok(()));
        assert_eq!(
            validate(json!({"sample": 5, "is_exact": true})).unwrap_err(),
            "sample and is_exact cannot both be set"
        );
    }

    #[test]
    fn parse_options_defaults_nulls_and_names_the_invalid_key() {
        let parse = |options| parse_options::<Options>(options).map_err(|error| error.message);
        assert_eq!(parse(json!({"seed": null, "rate": 2})), Ok(Options { seed: 0, group: Group { rate: 2.0 } }));
        assert_eq!(parse(json!({"seed": 1, "rat": 2})).unwrap_err(), "unknown option `rat`");
        assert!(parse(json!({"seed": 1, "rate": "x"})).unwrap_err().starts_with("invalid option `rate`"));
    }
}
