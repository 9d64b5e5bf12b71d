//! Which outputs of a job form a set. `jobs fetch` knows only the job's kind and its output names.

use spotsne_formats::embedding::COMPANION_FILES;
use spotsne_formats::table::split_name;
use spotsne_jobs::cells::Cells;
use spotsne_jobs::decode::Decode;
use spotsne_jobs::embed::Embed;
use spotsne_jobs::threshold::Threshold;
use spotsne_jobs::transform::Transform;
use spotsne_proto::JobStatus;
use spotsne_runtime::{Destination, JobKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Named by an option of its own, such as `--plot`. No later run removes it.
    Independent,
    /// A member of the set, whose name the user chose. It replaces any file of that name.
    Explicit,
    /// A member of the set, whose name spotsne chose. It replaces only a file that spotsne wrote.
    Implicit,
}

/// See [`OutputSet::family`](super::record::OutputSet::family).
pub fn get_family(job: &JobStatus) -> &str {
    if job.kind == Threshold::NAME { Decode::NAME } else { &job.kind }
}

pub fn get_role(job: &JobStatus, destination: &Destination, name: &str) -> Role {
    let first_name = job.outputs.first().map_or(name, |output| &output.name);
    if name.contains('/') {
        Role::Implicit
    } else if job.kind == Embed::NAME || job.kind == Transform::NAME {
        let (stem, extension) = split_name(first_name);
        let is_annotated_copy = matches!(extension.as_str(), "fcs" | "h5ad") && split_name(name).1 == extension;
        match COMPANION_FILES.iter().find_map(|(suffix, _)| name.strip_suffix(suffix)) {
            _ if name == first_name || is_annotated_copy => Role::Explicit,
            Some(prefix) if prefix == stem => Role::Implicit,
            _ => Role::Independent,
        }
    } else if job.kind == Cells::NAME || matches!(destination, Destination::Files(_)) {
        Role::Independent
    } else if job.outputs.len() == 1 {
        Role::Explicit
    } else {
        Role::Implicit
    }
}
