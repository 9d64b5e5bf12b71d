//! The tasks of a `fit` job.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use ndarray::{Array2, Ix3};
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Error, Result, Source};
use spotsne_formats::codebook::describe_uncallable_genes;
use spotsne_formats::npy;
use spotsne_omp::{
    BATCH_PIXELS, Dictionary, OmpParams, OmpSolver, PixelRow, SparseCoefficients, Uncallable, validate_sizes,
};
use spotsne_runtime::{Task, TaskContext};

use crate::stages::omp::{read_efficiency, read_finite_array};

/// [`SparseEntry::pixel`] has 16 bits.
pub const MAX_TASK_PIXELS: u64 = 1 << 16;
/// The values per read or write, which fit in the CPU cache.
const BLOCK_VALUES: usize = 1 << 16;

/// A non-zero gene coefficient. A task writes these in pixel order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SparseEntry {
    /// Relative to the task's first pixel.
    pixel: u16,
    gene: u16,
    coefficient: f32,
}

/// The indices of the job's inputs, and the solver's parameters.
#[derive(Serialize, Deserialize)]
pub struct FitInputs {
    pub colours: usize,
    pub bled_codes: usize,
    pub efficiency: Option<usize>,
    pub params: OmpParams,
}

impl FitInputs {
    fn load_dictionary(&self, context: &TaskContext) -> Result<Dictionary> {
        let source = context.open_input(self.bled_codes)?;
        let shape = npy::Header::read(&*source)?.shape;
        let [gene_count, round_count, channel_count] = <[u64; 3]>::try_from(&shape[..])
            .map_err(|_| {
                Error::invalid(source.name(), format!("its shape is {shape:?}; expected [genes, rounds, channels]"))
            })?
            .map(|extent| extent as usize);
        validate_sizes(gene_count, round_count, channel_count).map_err(|cause| Error::invalid(source.name(), cause))?;
        let efficiency = match self.efficiency {
            Some(index) => read_efficiency(&*context.open_input(index)?, gene_count, round_count)?,
            None => Array2::ones((gene_count, round_count)),
        };
        let codes = read_finite_array::<Ix3>(&*source)?;
        Dictionary::new(codes.view(), efficiency.view(), self.params).map_err(Error::bad_input)
    }
}

struct ColourReader {
    source: Arc<dyn Source>,
    header: npy::Header,
    values: Vec<f32>,
}

impl ColourReader {
    fn open(source: Arc<dyn Source>, dictionary: &Dictionary) -> Result<Self> {
        let header = npy::Header::read(&*source)?;
        let (round_count, channel_count) = (dictionary.round_count() as u64, dictionary.channel_count() as u64);
        if header.shape.get(1..) != Some(&[round_count, channel_count]) {
            let problem = format!("its shape is {:?}; expected [pixels, {round_count}, {channel_count}]", header.shape);
            return Err(Error::invalid(source.name(), problem));
        }
        Ok(Self { source, header, values: Vec::new() })
    }

    /// Returns the colours in C order, whichever order the file has.
    fn read_pixels(&mut self, pixels: Range<u64>) -> Result<&[f32]> {
        let &[pixel_count, round_count, channel_count] = &self.header.shape[..] else {
            unreachable!("`open` validated the shape")
        };
        let value_count = round_count * channel_count;
        if !self.header.fortran_order {
            let range = pixels.start * value_count..pixels.end * value_count;
            self.header.read_floats(&*self.source, range, &mut self.values)?;
            return Ok(&self.values);
        }
        self.values.resize(((pixels.end - pixels.start) * value_count) as usize, 0.0);
        for index in 0..value_count {
            let start = (index % channel_count * round_count + index / channel_count) * pixel_count;
            let column = self.header.read_values(&*self.source, start + pixels.start..start + pixels.end)?;
            let targets = self.values[index as usize..].iter_mut().step_by(value_count as usize);
            targets.zip(column).for_each(|(target, value)| *target = value);
        }
        Ok(&self.values)
    }
}

/// Returns the shape of the arrays, and notices about genes that can never be selected.
#[derive(Serialize, Deserialize)]
pub struct ValidateArrays;

#[derive(Serialize, Deserialize)]
pub struct FitShape {
    pub pixel_count: u64,
    pub gene_count: usize,
    pub round_count: usize,
    pub channel_count: usize,
    /// The maximum number of non-zero coefficients in one pixel.
    pub max_sparsity: usize,
}

impl Task for ValidateArrays {
    const NAME: &str = "fit.validate";
    type Broadcast = FitInputs;
    type Output = (FitShape, Vec<String>);

    fn run_task(self, inputs: FitInputs, context: &TaskContext) -> Result<Self::Output> {
        let dictionary = inputs.load_dictionary(context)?;
        let shape = FitShape {
            pixel_count: ColourReader::open(context.open_input(inputs.colours)?, &dictionary)?.header.shape[0],
            gene_count: dictionary.gene_count(),
            round_count: dictionary.round_count(),
            channel_count: dictionary.channel_count(),
            max_sparsity: dictionary.compute_max_sparsity(),
        };
        let (mut constant, mut duplicates) = (Vec::new(), Vec::new());
        for (gene, reason) in dictionary.find_uncallable_genes() {
            match reason {
                Uncallable::ConstantAcrossRounds => constant.push(gene.to_string()),
                Uncallable::DuplicateOf(first) => duplicates.push(format!("{gene} as {first}")),
            }
        }
        let notices = describe_uncallable_genes(&constant, &duplicates).map(|notice| notice + " (counting from 0)");
        Ok((shape, notices.collect()))
    }
}

/// Writes the background coefficients of `pixels`, and then their non-zero gene coefficients.
#[derive(Serialize, Deserialize)]
pub struct FitPixels {
    pub pixels: Range<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct FittedPixels {
    pub pixel_count: usize,
    /// The pixels whose values are all finite.
    pub fitted_count: u64,
    pub background: BlobRange,
    pub coefficients: BlobRange,
}

impl Task for FitPixels {
    const NAME: &str = "fit.pixels";
    type Broadcast = FitInputs;
    type Output = FittedPixels;

    fn run_task(self, inputs: FitInputs, context: &TaskContext) -> Result<FittedPixels> {
        let (first_pixel, pixel_count) = (self.pixels.start, (self.pixels.end - self.pixels.start) as usize);
        let dictionary = inputs.load_dictionary(context)?;
        let mut reader = ColourReader::open(context.open_input(inputs.colours)?, &dictionary)?;
        let block_pixels = (BLOCK_VALUES / dictionary.value_count()).next_multiple_of(BATCH_PIXELS);
        let full_mask = [u16::MAX; BATCH_PIXELS.div_ceil(u16::BITS as usize)];
        // The output's background coefficients refer to vectors of unit norm.
        let background_scale = (dictionary.round_count() as f32).sqrt();

        let mut solver = OmpSolver::new(&dictionary);
        let (mut colours, mut levels, mut fits) =
            (PixelRow::default(), PixelRow::default(), SparseCoefficients::default());
        let (mut background, mut entries, mut fitted_count) = (Vec::new(), Vec::with_capacity(3 * pixel_count), 0);
        for block_start in (0..pixel_count).step_by(block_pixels) {
            let block_end = pixel_count.min(block_start + block_pixels);
            let values = reader.read_pixels(first_pixel + block_start as u64..first_pixel + block_end as u64)?;
            background.clear();
            let batches = values.chunks(BATCH_PIXELS * dictionary.value_count());
            for (start, values) in (block_start..).step_by(BATCH_PIXELS).zip(batches) {
                colours.load_pixels(values, dictionary.value_count());
                fitted_count += solver.fit_pixels(&colours, &full_mask, &mut levels, &mut fits) as u64;
                levels.append_pixels(background_scale, &mut background);
                entries.extend(fits.iter().map(|(offset, gene, coefficient)| SparseEntry {
                    pixel: (start + offset) as u16,
                    gene: gene as u16,
                    coefficient,
                }));
            }
            context.append_array(&background)?;
        }
        let coefficients = context.append_array(&entries)?;
        let background = coefficients.blob.range(0..coefficients.start);
        Ok(FittedPixels { pixel_count, fitted_count, background, coefficients })
    }
}

/// Writes the sparse coefficients of one [`FitPixels`] task as a dense `[pixel, gene]` array.
#[derive(Serialize, Deserialize)]
pub struct DensifyCoefficients {
    pub coefficients: BlobRange,
    pub pixel_count: usize,
    pub gene_count: usize,
}

impl Task for DensifyCoefficients {
    const NAME: &str = "fit.densify";
    type Broadcast = ();
    type Output = ();

    fn run_task(self, (): (), context: &TaskContext) -> Result<()> {
        let Self { coefficients, pixel_count, gene_count } = self;
        let entries: Vec<SparseEntry> = context.read_array(coefficients)?;
        let mut entries = entries.iter().peekable();
        let block_pixels = (4 * BLOCK_VALUES).div_ceil(gene_count);
        let mut dense = Vec::new();
        for start in (0..pixel_count).step_by(block_pixels) {
            let end = pixel_count.min(start + block_pixels);
            dense.clear();
            dense.resize((end - start) * gene_count, 0.0);
            while let Some(entry) = entries.next_if(|entry| usize::from(entry.pixel) < end) {
                dense[(usize::from(entry.pixel) - start) * gene_count + usize::from(entry.gene)] = entry.coefficient;
            }
            context.append_array(&dense)?;
        }
        Ok(())
    }
}
