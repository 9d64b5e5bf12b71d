//! Default channel selection for the naming schemes of real instruments.

use spotsne_simd::random::Random;

use super::{Panel, list_embedded, run_plan, simulate_intensities};
use crate::support::TestDirectory;

/// Channels as `NAME` or `NAME|MARKER`. A leading `+` marks those to embed, and `0` one that is nearly always zero.
const PANELS: [(&str, &str); 12] = [
    ("FACSCalibur", "FSC-H|FSC-Height,SSC-H|SSC-Height,+FL1-H,+FL2-H,0FL1-A,+FL4-H,Time|Time (204.80 sec.)"),
    ("FACSAria", "FSC-A,FSC-W,FSC PMT-A,FSC PMT-H,+GFP-A,GFP-H,+mCherry-A,mCherry-H,mCherry-W,Time"),
    (
        "LSR",
        "FSC-A,+FITC-A|GFP,+Pacific Blue-A|CD8,AmCyan-A|l/d,AmCyan-H,Qdot 605-A,+APC-A|TCRyd,+PE-A|NK1/1,+PE-Cy5-A|CD19",
    ),
    ("Accuri", "FSC-A|FSC-A,+FL1-A|FITC-A,+FL2-A|PE-A,FL1-H|FITC-H,FL2-H|PE-H,Width|Width,Time|Time"),
    (
        "MACSQuant",
        "Time|HDR-T,HDR-CE|HDR-CE,HDR-V|HDR-V,SSC-W|SSC-W,+FL2-A|V2-A,FL2-H|V2-H,FL2-W|V2-W,+FL7-A|GFP/FITC-A",
    ),
    (
        "CyAn",
        "TIME|Time LSW,Time MSW,Pulse Width,FS Lin|FS,SS Log|SS,+FL 1 Log|FITC,+FL 2 Area|PE,Event Count,Computed Time",
    ),
    ("FC500", "FS Lin,SS Lin,+FL1 Log,+FL2 Log,FL1 Lin,FL2 Lin,FL3 Lin,+FL3 Log"),
    ("CyFlow", "FSC,SSC,+FL1,+FL_Green,+FL4 red,TIME,0DOUBLET"),
    ("Stratedigm", "FSC LogH,SSC LinA,+488nm PE (580-30) LogH,+405nm BV421 LogH,405nm 405SSC (405-10) LogH,Width"),
    ("FlowJo", "FITC-A|CD3,+Comp-FITC-A|CD3,+Comp-PE-A|CD4,PE-A|CD4,FL5-Area,+FL5-Height|CD8,FL5-Width,SampleID"),
    (
        "CyTOF",
        "Cell_length,BC1_Pd102,+Ter119_In113,+CD115_Nd148,+120g8_Nd150,Xe131_Xe131Di,DNA1_Ir191,Cisplatin_Pt195,\
         Viability_Pt194,beadst_beadDist,PhenoGraph,Condition",
    ),
    (
        "Helios",
        "Event_length,+Y89Di|89Y_CD45,+Cd112Di|112Cd_CD14,Ce140Di|140Ce,+Er170Di|170Er_CD3,Yb171Di,+Nd142Di|CD19,+Nd143Di|CD4,\
         BCKG190Di|190BCKG,Tl203Di|203Tl,pseudotime,Center,Offset,Width,Residual",
    ),
];

#[test]
fn one_channel_is_embedded_for_each_marker() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(1, 0));
    for (instrument, channels) in PANELS {
        let simulate_channel = |channel: &str| {
            let brightness = f64::from(!channel.starts_with('0'));
            let values = simulate_intensities(&mut random, 4000.0 * brightness, 80.0 * brightness);
            (channel.trim_start_matches(['+', '0']).to_owned(), values)
        };
        directory.write_file("a.fcs", Panel(channels.split(',').map(simulate_channel).collect()).to_fcs(""));
        let expected = channels.split(',').filter_map(|channel| channel.strip_prefix('+')?.split('|').next());
        assert_eq!(list_embedded(&run_plan(&directory, "a.fcs").0), Vec::from_iter(expected).join(","), "{instrument}");
    }
}

#[test]
fn fcs_3_2_keywords_define_roles_detectors_and_markers() {
    let directory = TestDirectory::new();
    let panel = Panel::simulate(1, 4000.0, 80.0).map_names(|index, _| format!("channel {index}"));
    let keywords =
        "$P1TYPE/Forward Scatter/$P2TYPE/Time/$P3DET/B1/$P3FEATURE/Height/$P4DET/B1/$P4FEATURE/Area/$P5ANALYTE/CD4/";
    directory.write_file("a.fcs", panel.to_fcs(keywords));
    let table = run_plan(&directory, "a.fcs").0;
    assert_eq!(list_embedded(&table), "channel 3,channel 4,channel 5");
    assert_eq!(table["markers"][1], "CD4");
}

#[test]
fn output_marker_names_omit_metal_tag() {
    let directory = TestDirectory::new();
    let panel = Panel::simulate(1, 200.0, 1.0).map_names(|index, _| format!("Nd14{index}Di|14{index}Nd_CD{index}"));
    directory.write_file("a.fcs", panel.to_fcs(""));
    directory.run_expect_success("embed a.fcs --label CD3 --iterations 0 -o map.h5ad");
    let summary = directory.run_inspect("map.h5ad --matrix X");
    assert_eq!(summary["columns"][2]["name"], "CD2");
    assert_eq!(summary["other_columns"][1]["name"], "CD3");
}
