//! Flow Cytometry Standard files, versions 2.0 to 3.2. Only the first data set of a file is read.

mod channels;
mod events;
mod keywords;
mod segments;
mod spillover;
mod table;
mod write;

pub use events::Events;
pub use table::FcsTable;
pub use write::{AddedChannel, FcsWriter};
