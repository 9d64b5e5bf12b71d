//! The keys of `run.json` that belong to `embed`.

use serde::{Deserialize, Serialize};
use spotsne_tsne::schedule::Reading;

use super::{EmbedSettings, Initialiser};
use crate::stages::table::TableReport;

#[derive(Debug, Serialize, Deserialize)]
pub struct EmbedReport {
    #[serde(flatten)]
    pub table: TableReport,
    #[serde(rename = "rows")]
    pub row_count: u64,
    pub settings: EmbedSettings,
    #[serde(flatten)]
    pub graph: GraphReport,
    #[serde(flatten)]
    pub init: InitReport,
    #[serde(flatten)]
    pub optimiser: OptimiserReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<ClusterReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterReport {
    pub resolution: f64,
    /// The k of the clustered graph.
    #[serde(rename = "neighbours")]
    pub neighbour_count: usize,
    #[serde(rename = "iterations")]
    pub iteration_count: u32,
    #[serde(rename = "count")]
    pub cluster_count: u32,
    /// At `resolution`.
    pub modularity: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GraphReport {
    /// The fraction of the true nearest neighbours that the kNN search found, measured on a sample of rows.
    pub neighbour_recall: f64,
    #[serde(rename = "duplicate_rows")]
    pub duplicate_row_count: u64,
    #[serde(rename = "duplicate_groups")]
    pub duplicate_group_count: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InitReport {
    /// Of the kNN graph, if the multilevel layout was considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elongation: Option<f64>,
    /// The method that was used, so never [`Initialiser::Auto`].
    pub init_method: Initialiser,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OptimiserReport {
    pub iterations: u32,
    pub exaggeration_iterations: u32,
    pub exaggeration_ended_because: String,
    pub stopped_because: String,
    /// The Kullback-Leibler divergence of the final embedding, over all edges.
    pub kld: f64,
    pub kld_trace: Vec<Reading>,
}
