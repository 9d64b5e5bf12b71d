//! Detection of uncompensated files, and selection of the spillover matrix.

use super::{DETECTORS, Panel, inspect_means, run_plan};
use crate::support::TestDirectory;

/// Off-diagonal spillover coefficients, as (source channel, target channel, fraction).
const SPILLOVER: [(usize, usize, f64); 3] = [(3, 0, 0.45), (3, 1, 0.25), (0, 2, 0.125)];

pub fn add_spillover(dyes: &Panel) -> Panel {
    let mut detected = dyes.clone();
    for (source, target, fraction) in SPILLOVER {
        detected.0[target].1.iter_mut().zip(&dyes.0[source].1).for_each(|(value, dye)| *value += fraction * dye);
    }
    detected
}

/// Formats the spillover matrix in row-major order, with `scale` on its diagonal.
fn format_matrix(size: usize, scale: f64) -> String {
    let get_entry = |index: usize| {
        let entry = SPILLOVER.iter().find(|item| (item.0, item.1) == (index / size, index % size));
        (scale * entry.map_or(f64::from(index / size == index % size), |item| item.2)).to_string()
    };
    Vec::from_iter((0..size * size).map(get_entry)).join(",")
}

pub fn format_keyword(names: &[&str]) -> String {
    format!("$SPILLOVER/{},{},{}/", names.len(), names.join(","), format_matrix(names.len(), 1.0))
}

#[track_caller]
fn assert_recovers_dyes(directory: &TestDirectory, arguments: &str, dyes: &Panel) {
    let means = inspect_means(directory, arguments);
    assert_eq!(means.len(), dyes.0.len());
    for (mean, (name, values)) in means.into_iter().zip(&dyes.0) {
        let expected = values.iter().sum::<f64>() / values.len() as f64;
        assert!((mean / expected - 1.0).abs() < 1e-5, "{name} has mean {mean}; expected {expected}");
    }
}

#[test]
fn each_spillover_keyword_is_applied_to_raw_values_and_never_twice() {
    let (directory, dyes) = (TestDirectory::new(), Panel::simulate(1, 8000.0, 75.0));
    let subtractive = "0,0,0,-45,0,0,0,0,0,-25,0,0,-12.5,0,0,5.625,0,0,".to_owned() + &["0"; 18].join(",");
    let keywords = [
        format_keyword(&DETECTORS),
        format_keyword(&["1", "2", "3", "4"]),
        format_keyword(&["FITC.A", "PE.A", "APC.A", "PerCP.A", "Removed-A"]),
        format!("$COMP/6,{}/", format_matrix(6, 1.0)),
        format!("$COMP/6,{}/", format_matrix(6, 100.0)),
        format!("$COMP/6,{subtractive}/"),
        "$DFC4TO1/45/$DFC4TO2/25/$DFC1TO3/12.5/$DFC2TO1/0/".to_owned(),
    ];
    for keyword in keywords {
        for (name, values) in [("raw.fcs", add_spillover(&dyes)), ("compensated.fcs", dyes.clone())] {
            directory.write_file(name, values.to_fcs(&keyword));
            println!("{name} with {keyword}");
            assert_recovers_dyes(&directory, name, &dyes);
        }
    }
    assert!(run_plan(&directory, "compensated.fcs").1.contains("already compensated"));
    assert!(
        inspect_means(&directory, "compensated.fcs --compensate")[0] < 0.7 * inspect_means(&directory, "raw.fcs")[0]
    );
    assert_recovers_dyes(&directory, "raw.fcs --no-compensate", &add_spillover(&dyes));
}

#[test]
fn compensated_names_and_transformed_values_disable_compensation() {
    let (directory, dyes) = (TestDirectory::new(), Panel::simulate(1, 100.0, 75.0).map_values(|value| value + 500.0));
    let bracketed = dyes.clone().map_names(|index, _| format!("<{}>", DETECTORS[index]));
    let prefixed = dyes.clone().map_names(|index, _| format!("FJComp-{}", DETECTORS[index]));
    for panel in [bracketed, prefixed, dyes.map_values(|value| (value / 150.0).asinh())] {
        directory.write_file("a.fcs", panel.to_fcs(&format_keyword(&DETECTORS)));
        assert_recovers_dyes(&directory, "a.fcs", &panel);
    }
}

#[test]
fn height_spillover_matrix_applies_to_area_channels() {
    let (directory, dyes) = (TestDirectory::new(), Panel::simulate(1, 8000.0, 75.0));
    let areas = add_spillover(&dyes);
    let heights = areas.clone().map_names(|_, name| name.replace("-A|", "-H|"));
    let names = DETECTORS.map(|name| name.strip_suffix('A').unwrap().to_owned() + "H");
    directory.write_file(
        "a.fcs",
        Panel([areas.0, heights.0].concat()).to_fcs(&format_keyword(&names.each_ref().map(String::as_str))),
    );
    assert_recovers_dyes(&directory, "a.fcs", &dyes);
    assert_recovers_dyes(&directory, "a.fcs --columns *-A", &dyes);
}
