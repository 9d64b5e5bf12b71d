//! Parses column names: their words, and a cytometer channel's detector, pulse measurement, isotope and marker.

use std::ops::Range;

use crate::table::Column;

/// The elements that a mass cytometer records, besides cadmium, whose symbol also starts the names of CD antigens.
const ELEMENTS: &[&str] = &[
    "ar", "br", "kr", "rb", "sr", "y", "zr", "nb", "mo", "ru", "rh", "pd", "ag", "in", "sn", "sb", "te", "i", "xe",
    "cs", "ba", "la", "ce", "pr", "nd", "sm", "eu", "gd", "tb", "dy", "ho", "er", "tm", "yb", "lu", "hf", "ta", "re",
    "os", "ir", "pt", "au", "hg", "tl", "pb", "bi",
];
const ISOTOPE_MASSES: Range<u32> = 75..210;
const CADMIUM_MASSES: Range<u32> = 106..117;
/// What exports put between a detector and its marker in one CSV header.
const MARKER_SEPARATORS: [&str; 2] = ["::", "___"];

/// Lower case, without spaces or punctuation.
pub fn normalise_name(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The byte ranges of the runs of letters and of digits. An upper-case letter after a lower-case one starts a run.
fn find_words(text: &str) -> Vec<Range<usize>> {
    let (mut words, mut previous) = (Vec::<Range<usize>>::new(), ' ');
    for (offset, letter) in text.char_indices() {
        let continues = letter.is_numeric() && previous.is_numeric()
            || letter.is_alphabetic()
                && previous.is_alphabetic()
                && !(letter.is_uppercase() && previous.is_lowercase());
        match words.last_mut() {
            Some(word) if continues => word.end = offset + letter.len_utf8(),
            _ if letter.is_alphanumeric() => words.push(offset..offset + letter.len_utf8()),
            _ => {}
        }
        previous = letter;
    }
    words
}

/// The words of `text` in lower case: `CellID_2` has `cell`, `id` and `2`.
pub fn split_words(text: &str) -> Vec<String> {
    find_words(text).into_iter().map(|word| text[word].to_lowercase()).collect()
}

pub fn contains_any(words: &[String], candidates: &[&str]) -> bool {
    words.iter().any(|word| candidates.contains(&word.as_str()))
}

/// Whether the `words` name a cluster of differentiation or another common antigen.
pub fn contains_antigen(words: &[String]) -> bool {
    let is_numbered = |[family, number]: &[String; 2]| {
        ["cd", "ccr", "cxcr", "ly", "ki", "il"].contains(&family.as_str()) && number.parse::<u16>().is_ok()
    };
    words.array_windows().any(is_numbered) || contains_any(words, &["hla", "hladr", "mhc", "mhcii", "tcr", "ig"])
}

/// What a channel measures of a detector's pulse, from the least to the most informative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pulse {
    Width,
    Height,
    Unspecified,
    Area,
}

impl Pulse {
    pub fn parse(word: &str) -> Option<Self> {
        match word {
            "a" | "area" | "int" | "integral" | "alin" | "alog" | "lina" | "loga" => Some(Self::Area),
            "h" | "height" | "peak" | "hlin" | "hlog" | "linh" | "logh" => Some(Self::Height),
            "w" | "width" | "tof" | "wlin" | "wlog" | "linw" | "logw" => Some(Self::Width),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Isotope {
    pub element: String,
    pub mass: u32,
}

/// A column's name and marker, read as those of a cytometer's channel.
#[derive(Clone, Debug)]
pub struct ChannelName {
    /// Normalised, and the same for each channel of one detector.
    pub detector: String,
    pub pulse: Pulse,
    /// `Some(true)` for `FL1 Log`, and `Some(false)` for `FL1 Lin`.
    pub is_logarithmic: Option<bool>,
    /// The name says that it holds compensated values, as `Comp-FITC-A` and `<FITC-A>` do.
    pub is_compensated: bool,
    pub isotope: Option<Isotope>,
    /// The marker without its isotope. Empty if it says no more than the detector's name.
    pub marker: String,
}

impl ChannelName {
    pub fn parse(column: &Column) -> Self {
        let split = MARKER_SEPARATORS.iter().find_map(|separator| column.name.split_once(separator));
        let (name, marker) = split.filter(|_| column.marker.is_empty()).unwrap_or((&column.name, &column.marker));
        let mut channel = Self::parse_detector(name.trim());
        channel.isotope = find_isotope(name).or_else(|| find_isotope(marker).filter(|it| it.element != "cd"));
        channel.marker = match &channel.isotope {
            Some(isotope) => {
                let antibodies = [marker, name].map(|text| remove_isotope(text, isotope));
                antibodies.into_iter().find(|antibody| !antibody.is_empty()).unwrap_or_default()
            }
            None if Self::parse_detector(marker).detector == channel.detector => String::new(),
            None => marker.trim().to_owned(),
        };
        if !column.channel.detector.is_empty() {
            channel.detector = normalise_name(&column.channel.detector);
        }
        channel.pulse = Pulse::parse(&normalise_name(&column.channel.pulse)).unwrap_or(channel.pulse);
        channel
    }

    pub fn parse_detector(name: &str) -> Self {
        let ranges = find_words(name);
        let mut words = split_words(name);
        let (mut pulse, mut is_logarithmic) = (Pulse::Unspecified, None);
        let mut is_compensated = name.starts_with('<') && name.ends_with('>');
        while let [.., _, last] = &words[..] {
            let [previous, current] = [2, 1].map(|distance| &ranges[words.len() - distance]);
            // CD1a and IgA end in no pulse, but FL1A and LogA do.
            let is_suffix = last.len() > 1
                || previous.end < current.start
                || ["fl", "fsc", "ssc"].contains(&words[0].as_str())
                || ["log", "lin"].contains(&words[words.len() - 2].as_str());
            match (Pulse::parse(last).filter(|_| is_suffix && pulse == Pulse::Unspecified), last.as_str()) {
                (Some(parsed), _) => pulse = parsed,
                (None, "comp" | "compensated") => is_compensated = true,
                (None, "log" | "lin") => {}
                (None, _) => break,
            }
            is_logarithmic =
                is_logarithmic.or((last.contains("log") || last.contains("lin")).then(|| last.contains("log")));
            words.pop();
        }
        if words.len() > 1 && ["comp", "fjcomp", "compensated"].contains(&words[0].as_str()) {
            is_compensated = true;
            words.remove(0);
        }
        Self { detector: words.concat(), pulse, is_logarithmic, is_compensated, isotope: None, marker: String::new() }
    }

    /// The marker, normalised and without a repetition of the channel's dye or pulse, as in `CD4 FITC-A`.
    pub fn get_marker_key(&self) -> String {
        let key = Self::parse_detector(&self.marker).detector;
        let remainder = key.strip_suffix(&self.detector).or(key.strip_prefix(&self.detector));
        remainder.filter(|remainder| remainder.len() > 1).unwrap_or(&key).to_owned()
    }
}

/// Reads two consecutive words as an isotope, as in `Nd142Di` or `142Nd`.
fn parse_isotope(first: &str, second: &str) -> Option<Isotope> {
    let parse = |symbol: &str, mass: &str| {
        let (element, mass) = (symbol.to_lowercase(), mass.parse().ok()?);
        let is_element = ELEMENTS.contains(&element.as_str()) && ISOTOPE_MASSES.contains(&mass);
        (is_element || symbol == "Cd" && CADMIUM_MASSES.contains(&mass)).then_some(Isotope { element, mass })
    };
    parse(first, second).or_else(|| parse(second, first))
}

fn iter_isotopes(text: &str) -> impl Iterator<Item = (Range<usize>, Isotope)> {
    let words = find_words(text);
    (1..words.len()).filter_map(move |index| {
        let (first, second) = (words[index - 1].clone(), words[index].clone());
        let isotope = parse_isotope(&text[first.clone()], &text[second.clone()])?;
        (first.end == second.start).then_some((first.start..second.end, isotope))
    })
}

/// Prefers any other element to cadmium, since `Cd115_Nd148` may be an antigen beside its metal.
fn find_isotope(text: &str) -> Option<Isotope> {
    iter_isotopes(text).map(|(_, isotope)| isotope).min_by_key(|isotope| isotope.element == "cd")
}

/// What `text` says besides `isotope` and the suffix of a dual count.
fn remove_isotope(text: &str, isotope: &Isotope) -> String {
    let mut remainder = text.to_owned();
    let dual_counts = find_words(text).into_iter().filter(|word| ["Di", "Dd"].contains(&&text[word.clone()]));
    for range in iter_isotopes(text).filter(|(_, found)| found == isotope).map(|(range, _)| range).chain(dual_counts) {
        remainder.replace_range(range.clone(), &" ".repeat(range.len()));
    }
    remainder.trim_matches(|letter: char| !letter.is_alphanumeric()).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_channel(name: &str, marker: &str) -> ChannelName {
        ChannelName::parse(&Column { marker: marker.to_owned(), ..Column::new(name, true) })
    }

    #[test]
    fn vendor_spellings_give_one_detector() {
        let spellings = [
            ("FL1-A", Pulse::Area),
            ("FL1.H", Pulse::Height),
            ("FL1W", Pulse::Width),
            ("FL 1 Area", Pulse::Area),
            ("FL1 INT LOG", Pulse::Area),
            ("FL1 LogH", Pulse::Height),
            ("FL1-HLin", Pulse::Height),
            ("FL1 TOF", Pulse::Width),
            ("FJComp-FL1-A :: CD3", Pulse::Area),
            ("<FL1-A>", Pulse::Area),
            ("FL1 Log", Pulse::Unspecified),
        ];
        for (name, expected) in spellings {
            let channel = parse_channel(name, "");
            assert_eq!((channel.detector.as_str(), channel.pulse), ("fl1", expected), "{name}");
        }
        assert_eq!(["CD158h", "IgA"].map(|name| parse_channel(name, "").detector), ["cd158h", "iga"]);
    }

    #[test]
    fn markers_exclude_the_isotope_and_the_detector() {
        let cases = [
            ("Er170Di", "170Er_CD3", "CD3"),
            ("CD115_Nd148", "CD115_Nd148", "CD115"),
            ("CD3(Cd112)Di", "", "CD3"),
            ("Xe131_Xe131Di", "Xe131_Xe131Di", ""),
            ("Cd112Di", "112Cd", ""),
            ("FITC-A", "FITC-Area", ""),
            ("FITC-A :: CD4", "", "CD4"),
        ];
        for (name, marker, expected) in cases {
            assert_eq!(parse_channel(name, marker).marker, expected, "{name}");
        }
        assert_eq!(parse_channel("FITC-A", "CD4 FITC-A").get_marker_key(), "cd4");
    }
}
