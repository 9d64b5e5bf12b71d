//! Reads the spillover keywords of each version of the standard: `$SPILLOVER`, `$COMP` and `$DFCiTOj`.

use super::channels::Channel;
use super::keywords::Keywords;
use crate::table::ChannelName;
use crate::table::spillover::{MAX_DETECTOR_COUNT, Matrix, Spillover, SpilloverMatrix, create_identity, invert_matrix};

const NAMED_KEYWORDS: [&str; 4] = ["$SPILLOVER", "SPILL", "$SPILL", "SPILLOVER"];
/// Instruments that wrote `$DFCiTOj` had no more parameters than this.
const MAX_DFC_INDEX: usize = 24;

/// `None` if the file has no such keyword.
pub fn read_spillover(keywords: &Keywords, channels: &[Channel]) -> Option<Spillover> {
    let mut matrices = NAMED_KEYWORDS.into_iter().chain(["$COMP"]).filter_map(|keyword| {
        let text = keywords.get_text(keyword)?;
        let words: Vec<_> = text.trim_end_matches(',').split(',').map(str::trim).collect();
        let size = words[0].parse().ok().filter(|size| (1..=MAX_DETECTOR_COUNT).contains(size));
        let mut records_applied_compensation = false;
        let interpretations = match size {
            Some(size) if words.len() == 1 + size + size * size => {
                let channel_names = words[1..=size].iter().map(|name| name.to_string()).collect();
                parse_matrix(&words[1 + size..], size)
                    .map(|coefficients| vec![SpilloverMatrix { channel_names, coefficients }])
            }
            Some(size) if words.len() == 1 + size * size => parse_matrix(&words[1..], size).and_then(|matrix| {
                records_applied_compensation = matrix.iter().flatten().sum::<f64>() < compute_trace(&matrix);
                interpret_unnamed_matrix(matrix, records_applied_compensation, channels)
            }),
            _ => Err("it is incomplete".to_owned()),
        };
        Some(Spillover { keyword, interpretations, records_applied_compensation })
    });
    let first = matrices.next().or_else(|| read_dfc_keywords(keywords, channels))?;
    Some(if first.interpretations.is_ok() {
        first
    } else {
        matrices.find(|it| it.interpretations.is_ok()).unwrap_or(first)
    })
}

fn parse_matrix(words: &[&str], size: usize) -> Result<Matrix, String> {
    let numbers = words.iter().map(|word| word.parse().ok().filter(|number: &f64| number.is_finite()));
    let numbers: Vec<_> = numbers.collect::<Option<_>>().ok_or("it holds text instead of numbers")?;
    Ok(numbers.chunks(size).map(<[f64]>::to_vec).collect())
}

fn compute_trace(matrix: &Matrix) -> f64 {
    matrix.iter().enumerate().map(|(index, row)| row[index]).sum()
}

fn transpose_matrix(matrix: &Matrix) -> Matrix {
    (0..matrix.len()).map(|column| matrix.iter().map(|row| row[column]).collect()).collect()
}

/// FCS 3.0 defines entry (i, j) of `$COMP` as the percentage of channel j that was added to channel i, so most are
/// negative (`is_subtractive`). Other writers store the spillover there, as fractions or percentages.
fn interpret_unnamed_matrix(
    mut matrix: Matrix,
    is_subtractive: bool,
    channels: &[Channel],
) -> Result<Vec<SpilloverMatrix>, String> {
    let size = matrix.len();
    let channel_names: Vec<_> = if size == channels.len() {
        channels.iter().map(|channel| channel.name.clone()).collect()
    } else {
        list_fluorescence_names(channels)
    };
    if channel_names.len() != size {
        return Err(format!(
            "its {size} rows name no channels, and the file has {} fluorescence channels",
            channel_names.len()
        ));
    }
    let is_percentage =
        compute_trace(&matrix) == 0.0 && is_subtractive || matrix.iter().flatten().any(|value| value.abs() > 5.0);
    for (index, row) in matrix.iter_mut().enumerate() {
        row.iter_mut().for_each(|value| *value /= if is_percentage { 100.0 } else { 1.0 });
        row[index] = 1.0;
    }
    let orientations = if is_subtractive {
        let inverse = invert_matrix(matrix).ok_or("it has no inverse")?;
        [transpose_matrix(&inverse), inverse]
    } else {
        let transposed = transpose_matrix(&matrix);
        [matrix, transposed]
    };
    Ok(orientations.map(|coefficients| SpilloverMatrix { channel_names: channel_names.clone(), coefficients }).into())
}

fn list_fluorescence_names(channels: &[Channel]) -> Vec<String> {
    let is_fluorescence = |channel: &&Channel| {
        let detector = ChannelName::parse_detector(&channel.name).detector;
        channel.declared_role.is_none()
            && !["fs", "fsc", "ss", "ssc", "time", "tsne1", "tsne2", "tsne3"].contains(&detector.as_str())
    };
    channels.iter().filter(is_fluorescence).map(|channel| channel.name.clone()).collect()
}

/// `$DFCiTOj` is the percentage of i that was subtracted from j. Beckman Coulter numbers the detectors FL1, FL2 and so
/// on, whether or not they were stored, and the standard numbers the parameters.
fn read_dfc_keywords(keywords: &Keywords, channels: &[Channel]) -> Option<Spillover> {
    if !keywords.has_prefix("$DFC") {
        return None;
    }
    let mut coefficients = create_identity(MAX_DFC_INDEX);
    let mut size = 0;
    for (source, target) in (0..MAX_DFC_INDEX).flat_map(|source| (0..MAX_DFC_INDEX).map(move |target| (source, target)))
    {
        let percentage = keywords.get_number::<f64>(&format!("$DFC{}TO{}", source + 1, target + 1));
        if let Some(percentage) = percentage.filter(|it| it.is_normal() && source != target) {
            coefficients[source][target] = percentage / 100.0;
            size = size.max(source + 1).max(target + 1);
        }
    }
    coefficients.truncate(size);
    coefficients.iter_mut().for_each(|row| row.truncate(size));

    let fluorescence = list_fluorescence_names(channels);
    let find_detector = |number: usize| {
        let detector = format!("fl{number}");
        let of_detector = fluorescence.iter().filter(|name| ChannelName::parse_detector(name).detector == detector);
        of_detector
            .min_by_key(|name| ChannelName::parse_detector(name).is_logarithmic != Some(true))
            .cloned()
            .unwrap_or(detector)
    };
    let by_detector: Vec<_> = (1..=size).map(find_detector).collect();
    let by_parameter: Vec<_> = channels.iter().take(size).map(|channel| channel.name.clone()).collect();
    let is_coupled = |index: usize| {
        (0..size)
            .any(|other| other != index && (coefficients[index][other] != 0.0 || coefficients[other][index] != 0.0))
    };
    let couples_fluorescence = |names: &Vec<String>| {
        let is_fluorescence = |index: usize| names.get(index).is_some_and(|name| fluorescence.contains(name));
        let is_other_channel =
            |index: usize| !is_fluorescence(index) && channels.iter().any(|it| Some(&it.name) == names.get(index));
        let coupled = || (0..size).filter(|&index| is_coupled(index));
        names.len() == size && coupled().any(is_fluorescence) && !coupled().any(is_other_channel)
    };
    let numberings = [by_detector, by_parameter, fluorescence.iter().take(size).cloned().collect()];
    let matrices = numberings
        .into_iter()
        .filter(couples_fluorescence)
        .map(|channel_names| SpilloverMatrix { channel_names, coefficients: coefficients.clone() });
    let interpretations = Some(matrices.collect::<Vec<_>>())
        .filter(|it| !it.is_empty())
        .ok_or("it numbers no fluorescence channels".to_owned());
    (size > 0).then_some(Spillover { keyword: "$DFCiTOj", interpretations, records_applied_compensation: true })
}
