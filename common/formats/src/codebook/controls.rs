//! Recognises a codebook's negative controls: codes that no molecule carries.

/// In lower case, without separators.
const CONTROL_PREFIXES: [&str; 9] =
    ["blank", "negcontrol", "negctrl", "negprb", "negative", "falsecode", "unassigned", "unused", "fake"];
const CONTROL_SUFFIXES: [&str; 5] = ["", "control", "probe", "codeword", "controlprobe"];

/// Tests whether the letters before the first digit name a control, as in `Blank-12` or `NegControlProbe_00042`.
pub fn is_control_name(name: &str) -> bool {
    let letters = name.chars().take_while(|letter| !letter.is_ascii_digit()).filter(|letter| letter.is_alphabetic());
    let letters = letters.collect::<String>().to_lowercase();
    let mut suffixes = CONTROL_PREFIXES.iter().filter_map(|prefix| letters.strip_prefix(prefix));
    suffixes.any(|suffix| CONTROL_SUFFIXES.contains(&suffix))
}

/// Tests whether a field of a column of flags, such as `control`, is set.
pub fn is_true_flag(field: &str) -> bool {
    ["1", "true", "yes", "y", "x"].contains(&field.to_lowercase().as_str())
}
