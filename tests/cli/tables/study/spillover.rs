//! `--spillover`.

use super::{create_study, embed_to_npy, encode_sample, generate_events};

#[test]
fn matrix_file_replaces_the_keyword_in_each_layout() {
    let directory = create_study();
    let expected = embed_to_npy(&directory, "study/a.fcs");
    directory.write_file("bare.fcs", encode_sample(&generate_events(1), 0.25, false));
    assert!(embed_to_npy(&directory, "bare.fcs") != expected);
    for matrix in [
        "# FITC-A,PE-A\n1,0.25\n0,1\n",
        "\"\",\"FITC.A\",\"PE.A\"\n\"1\",1,0.25\n\"2\",0,1\n",
        ";FITC-A :: CD3;PE-A :: CD4\nPE-A :: CD4;0,0%;100,0%\nFITC-A :: CD3;100,0%;25,0%\n",
        "dye\tAPC-A\tPE-A\tFITC-A\nFITC-A\t0\t0.25\t1\n",
    ] {
        directory.write_file("spill.csv", matrix);
        assert!(embed_to_npy(&directory, "bare.fcs --spillover spill.csv") == expected, "{matrix}");
    }
    let own = embed_to_npy(&directory, "study/b.fcs");
    assert!(embed_to_npy(&directory, "study/b.fcs --spillover spill.csv") != own);
}

#[test]
fn unusable_matrices_are_rejected() {
    let directory = create_study();
    for (matrix, expected) in [
        ("FITC-A,PE-A\n1.1,-0.3\n-0.1,1.1\n", "line 2: the spillover of FITC-A into itself must be 1 or 100, got 1.1"),
        ("FITC-A,PE-A,APC-A\n1,0,0\n0,1,0\n", "it has 2 rows for 3 detectors"),
        ("FITC-A,PE-A\n1,0\n,1\n", "line 3: expected a number for FITC-A"),
        ("FITC-A,PE-A\n1,1\n1,1\n", "it has no inverse"),
        ("BV421-A,BV510-A\n1,0.1\n0,1\n", "it names none of the file's channels"),
    ] {
        directory.write_file("spill.csv", matrix);
        directory.assert_error_contains("inspect study/a.fcs --spillover spill.csv", expected);
    }
}
