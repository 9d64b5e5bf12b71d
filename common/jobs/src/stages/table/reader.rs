//! Reads input files as a [`Table`]: infer the schema, count the rows if a sample needs that, and read the splits.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use spotsne_core::{BlobRange, Error, InputInfo, Result};
use spotsne_formats::table::{
    InputListing, RowError, RowSampling, RowSegment, SkippedFile, Split, SplitResult, TableSchema,
};
use spotsne_runtime::{PlanContext, Stage};

use super::sampling::{allocate_equally, allocate_proportionally};
use super::tasks::{AttachLabels, InferSchema, ReadSplit, StoredSplit};
use super::{Preprocessing, StoredRows, TASK_MEMORY, Table, TableSpec, get_table_inputs};

/// The keys of `run.json` that describe the table.
#[derive(Debug, Serialize, Deserialize)]
pub struct TableReport {
    pub files: FilesReport,
    /// `input_rows`, and the preprocessing that was planned.
    pub table: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FilesReport {
    pub used: Vec<String>,
    pub skipped: Vec<SkippedFile>,
}

pub struct TableReader<'a> {
    context: &'a PlanContext,
    inputs: Vec<&'a InputInfo>,
    schema: TableSchema,
    input_plans: Vec<BlobRange>,
    /// In the order of their rows, each with its result once it has been read.
    splits: Vec<(Split, Option<StoredSplit>)>,
}

impl<'a> TableReader<'a> {
    /// Runs the stage that profiles the inputs and plans their preprocessing.
    pub async fn open(context: &'a PlanContext, spec: TableSpec) -> Result<Self> {
        Self::infer_schema(context, spec, None).await
    }

    /// Like [`Self::open`], but the columns are matched to those of `preprocessing` and treated alike. A row's values
    /// then depend only on that row and on its file's keywords.
    pub async fn open_with_preprocessing(
        context: &'a PlanContext,
        spec: TableSpec,
        preprocessing: Preprocessing,
    ) -> Result<Self> {
        Self::infer_schema(context, spec, Some(preprocessing)).await
    }

    async fn infer_schema(context: &'a PlanContext, spec: TableSpec, saved: Option<Preprocessing>) -> Result<Self> {
        let inputs = get_table_inputs(context, &spec)?;
        spec.list_auxiliary_inputs().into_iter().try_for_each(|index| context.get_input(index as usize).map(drop))?;
        context
            .add_notices(spec.listing.describe_files(&Vec::from_iter(inputs.iter().map(|input| input.name.as_str()))));
        let stage = Stage::new("read", &spec, [(InferSchema { saved }, estimate_profile_memory(&inputs))]);
        let (schema, input_plans) = context.run_stage(stage).await?.into_output();
        Ok(Self { input_plans, ..Self::from_schema(context, schema)? })
    }

    /// For a job that infers the schema in a task of its own.
    pub fn from_schema(context: &'a PlanContext, mut schema: TableSchema) -> Result<Self> {
        let inputs = get_table_inputs(context, &schema.spec)?;
        context.add_notices(std::mem::take(&mut schema.notices));
        Ok(Self { context, inputs, splits: create_splits(&schema), schema, input_plans: Vec::new() })
    }

    /// The memory of a task that profiles the inputs of `spec`.
    pub fn estimate_open_memory(context: &PlanContext, spec: &TableSpec) -> Result<u64> {
        Ok(estimate_profile_memory(&get_table_inputs(context, spec)?))
    }

    pub fn get_preprocessing(&self) -> &Preprocessing {
        &self.schema.preprocessing
    }

    /// The row count, which is an estimate for text files and ignores filters, and the column count.
    pub fn estimate_shape(&self) -> (u64, usize) {
        let apply_limit = |count: u64, limit: u64| if limit == 0 { count } else { count.min(limit) };
        let TableSchema { spec, inputs, columns, .. } = &self.schema;
        let row_count = inputs.iter().map(|input| apply_limit(input.row_count, spec.first_rows)).sum();
        (apply_limit(row_count, spec.sample), columns.feature_names.len())
    }

    pub async fn read_table(mut self) -> Result<(Table, TableReport)> {
        if self.schema.spec.sample > 0 {
            self.read_splits().await?;
            self.allocate_sample();
        }
        self.read_splits().await?;
        let (mut table, input_row_counts) = self.assemble_table();
        let report = self.create_report(&input_row_counts)?;

        if let Some(label_input) = table.spec.label_input {
            let label_bytes = self.context.get_input(label_input as usize)?.size;
            let memory = TASK_MEMORY + label_bytes + 32 * input_row_counts.iter().sum::<u64>();
            let stage = Stage::new("read", &(), [(AttachLabels { table, label_input, input_row_counts }, memory)]);
            let notices;
            (table, notices) = self.context.run_stage(stage).await?.into_output();
            self.context.add_notices(notices);
        }
        Ok((table, report))
    }

    /// Reads every split that has no result, and reports bad rows.
    async fn read_splits(&mut self) -> Result<()> {
        let spec = &self.schema.spec;
        let listing = InputListing { directories: spec.listing.directories.clone(), ..InputListing::default() };
        let broadcast = TableSpec { inputs: Vec::new(), listing, ..spec.clone() };
        while self.splits.iter().any(|(_, result)| result.is_none()) {
            let tasks = self.splits.iter().filter(|(_, result)| result.is_none()).map(|(split, _)| {
                let memory = TASK_MEMORY.saturating_add(self.schema.inputs[split.input as usize].split_memory);
                let input_index = self.schema.spec.inputs[split.input as usize];
                let is_store = self.schema.spec.listing.is_store(input_index);
                (ReadSplit { split: split.clone(), input_index, is_store }, memory)
            });
            let stage = Stage::new("read", &broadcast, tasks);
            let outputs = self.context.run_stage(stage).await?.outputs;
            let unread = self.splits.iter_mut().filter(|(_, result)| result.is_none());
            unread.zip(outputs).for_each(|((_, result), output)| *result = Some(output));
            self.merge_misaligned_splits();
        }
        (0..self.inputs.len()).try_for_each(|input| self.report_bad_rows(input))?;
        let valid_count: u64 = self.count_valid_rows().iter().sum();
        self.report_filtered_rows(valid_count)?;
        if valid_count == 0 {
            let rows = if self.schema.spec.drop_bad_rows { "good rows" } else { "rows" };
            return Err(Error::bad_input(format!("{} has no {rows} to embed", self.inputs[0].name)));
        }
        Ok(())
    }

    /// Text is split at line ends, which are row ends unless they are quoted. So an input's splits are aligned with rows
    /// up to the first that ends within quotes. That one is merged with all later ones, and read again.
    fn merge_misaligned_splits(&mut self) {
        let mut is_merging = false;
        self.splits.dedup_by(|(next, _), (split, result)| {
            let ends_in_quotes = result.as_ref().is_some_and(|result| result.stats.ends_in_quotes);
            is_merging = next.input == split.input && (is_merging || ends_in_quotes);
            if is_merging {
                (split.end, *result) = (next.end, None);
            }
            is_merging
        });
    }

    fn iter_results(&self, input: usize) -> impl Iterator<Item = &StoredSplit> {
        let start = self.splits.partition_point(|(split, _)| (split.input as usize) < input);
        let splits = self.splits[start..].iter().take_while(move |(split, _)| split.input as usize == input);
        splits.filter_map(|(_, result)| result.as_ref())
    }

    fn count_valid_rows(&self) -> Vec<u64> {
        let count_input = |input| self.iter_results(input).map(StoredSplit::count_valid_rows).sum();
        (0..self.inputs.len()).map(count_input).collect()
    }

    /// Fails at the first bad row of an input, unless bad rows are dropped.
    fn report_bad_rows(&self, input: usize) -> Result<()> {
        let (name, schema, spec) = (&self.inputs[input].name, &self.schema.inputs[input], &self.schema.spec);
        let (mut first_line, mut first_error) = (schema.lines_before_rows, None);
        let (mut bad_row_count, mut empty_row_count) = (0, 0);
        for StoredSplit { stats, .. } in self.iter_results(input) {
            if let Some(error) = &stats.first_error {
                let error = RowError { line: first_line + error.line, ..error.clone() };
                if !spec.drop_bad_rows || stats.ends_in_quotes {
                    return Err(error.to_error(name, schema.is_text, spec));
                }
                first_error.get_or_insert(error);
            }
            first_line += stats.line_count;
            bad_row_count += stats.bad_row_count;
            empty_row_count += stats.empty_row_count;
        }
        if empty_row_count > 0 {
            self.context.add_notice(format!("skipped {empty_row_count} of the lines of {name} as empty"));
        }
        self.context.add_notices(first_error.map(|error| error.to_notice(name, schema.is_text, bad_row_count)));
        Ok(())
    }

    fn report_filtered_rows(&self, valid_count: u64) -> Result<()> {
        let results = self.splits.iter().filter_map(|(_, result)| result.as_ref());
        let total = valid_count + results.map(|result| result.stats.filtered_row_count).sum::<u64>();
        let filters = self.schema.spec.filters.join(" and ");
        if valid_count == 0 && total > 0 {
            return Err(Error::bad_input(format!("none of the {total} rows satisfies the filter {filters}"))
                .with_hint("text must match exactly, and numbers are compared after compensation but before arcsinh"));
        }
        self.context
            .add_notices((!filters.is_empty()).then(|| format!("{valid_count} of {total} rows satisfy {filters}")));
        Ok(())
    }

    /// Replaces the counts of each split with its part of the sample.
    fn allocate_sample(&mut self) {
        let row_counts = self.count_valid_rows();
        let total: u64 = row_counts.iter().sum();
        let sample_count = self.schema.spec.sample.min(total);
        let (sample_counts, method) = match row_counts.len() {
            1 => (vec![sample_count], ""),
            _ if self.schema.spec.sample_in_proportion => {
                (allocate_proportionally(&row_counts, sample_count), ", in proportion to file size")
            }
            _ => (allocate_equally(&row_counts, sample_count), ", equally from each file as far as it has rows"),
        };
        self.context.add_notice(if sample_count == total {
            format!("the sample is the whole table, which has {total} rows")
        } else {
            format!("drew {sample_count} of {total} rows at random{method}")
        });
        let mut first_rows = vec![0; row_counts.len()];
        for (split, result) in &mut self.splits {
            let input = split.input as usize;
            let (sample_count, row_count) = (sample_counts[input], row_counts[input]);
            split.sampling = Some(RowSampling { sample_count, row_count, first_row: first_rows[input] });
            first_rows[input] += result.take().expect("every split has been counted").count_valid_rows();
        }
    }

    /// Also returns the row count of each input, including the rows that were dropped or not sampled.
    fn assemble_table(&self) -> (Table, Vec<u64>) {
        let (columns, spec) = (self.schema.columns.clone(), self.schema.spec.clone());
        let mut values = StoredRows { width: columns.feature_names.len() as u32, ranges: Vec::new() };
        let (mut segments, mut input_row_counts) = (Vec::new(), vec![0; self.inputs.len()]);
        for (input, row_count) in input_row_counts.iter_mut().enumerate() {
            for result in self.iter_results(input) {
                for &(segment, range) in &result.segments {
                    segments.push(RowSegment { first_source_row: segment.first_source_row + *row_count, ..segment });
                    values.ranges.push(range);
                }
                *row_count += result.stats.row_count;
            }
        }
        (Table { values, columns, segments, spec, input_plans: self.input_plans.clone() }, input_row_counts)
    }

    fn create_report(&self, input_row_counts: &[u64]) -> Result<TableReport> {
        let mut table = Map::from_iter([("input_rows".to_owned(), input_row_counts.into())]);
        table.append(&mut serde_json::from_str(&self.schema.report).map_err(Error::internal)?);
        let used = self.inputs.iter().map(|input| input.name.clone()).collect();
        Ok(TableReport { files: FilesReport { used, skipped: self.schema.spec.listing.skipped.clone() }, table })
    }
}

/// With a sample, the splits first only count their rows. A split whose count is known already has a result.
fn create_splits(TableSchema { spec, inputs, .. }: &TableSchema) -> Vec<(Split, Option<StoredSplit>)> {
    let (sampling, mut splits) = ((spec.sample > 0).then(RowSampling::default), Vec::new());
    for (index, input) in (0..).zip(inputs) {
        let mut offsets = input.split_offsets.clone();
        if spec.first_rows > 0 {
            offsets.drain(1..offsets.len() - 1);
        }
        let is_counted = sampling.is_some() && !input.is_text && !spec.drop_bad_rows && spec.filters.is_empty();
        for &[start, end] in offsets.array_windows() {
            let stats = SplitResult { row_count: end - start, ..SplitResult::default() };
            let split = Split { input: index, start, end, sampling, plan: input.plan.clone() };
            splits.push((split, is_counted.then_some(StoredSplit { stats, segments: Vec::new() })));
        }
    }
    splits
}

/// A sampled value takes 10 bytes, twice while a file's sample is assembled, and a file holds few of them in a byte.
fn estimate_profile_memory(inputs: &[&InputInfo]) -> u64 {
    let max_sample_bytes = ((80 << 20) / inputs.len() as u64).max(80 << 10);
    TASK_MEMORY + inputs.iter().map(|input| input.size.saturating_mul(8).min(max_sample_bytes)).sum::<u64>()
}
