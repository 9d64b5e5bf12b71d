//! Formats names and counts for messages and plots.

/// Joins up to `max_count` names, followed by the count of the others.
pub fn format_list(names: impl IntoIterator<Item = impl AsRef<str>>, max_count: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> =
        names.by_ref().take(max_count).map(|name| name.as_ref().replace(char::is_control, " ")).collect();
    match names.count() {
        0 => shown.join(", "),
        remaining_count => format!("{} and {remaining_count} more", shown.join(", ")),
    }
}

/// A notice of `description` and the first few `names`. `None` if there are no names.
pub fn format_name_notice(description: &str, names: &[String]) -> Option<String> {
    (!names.is_empty())
        .then(|| format!("{description}: {}", format_list(names.iter().map(|name| shorten_name(name)), 5)))
}

/// Elides the middle of a long name, since deduplicated names differ in their suffix.
pub fn shorten_name(name: &str) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= 32 {
        return name.to_owned();
    }
    characters[..20].iter().chain(&['…']).chain(&characters[characters.len() - 10..]).collect()
}

/// Formats `number` with commas as thousands separators.
pub fn format_count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", format_count(number / 1000), number % 1000) }
}
