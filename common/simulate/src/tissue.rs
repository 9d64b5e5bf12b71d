//! Generates codes, cells and spots, and renders them as images and label masks.

use std::f64::consts::TAU;
use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use rayon::prelude::*;
use spotsne_formats::npy;
use spotsne_simd::random::Random;

use crate::Misalignment;
use crate::misalignment::draw_vector;

/// Distance between neighbouring cell centres, in pixels.
const CELL_SPACING: f64 = 42.0;
const SPOTS_PER_CELL: f64 = 18.0;
const EXTRACELLULAR_SPOTS_PER_CELL: usize = 1;
/// A spot is drawn out to this many standard deviations.
const SPOT_EXTENT: f64 = 5.0 / 1.4;
pub(crate) const CAMERA_OFFSET: f32 = 200.0;
/// The first five cell types form layers; the other three are distributed uniformly.
const LAYER_COUNT: usize = 5;
pub(crate) const CELL_TYPE_COUNT: usize = TYPE_NAMES.len();
const TYPE_NAMES: [&str; 8] =
    ["layer 1", "layer 2", "layer 3", "layer 4", "layer 5", "scattered A", "scattered B", "scattered C"];

#[derive(Clone, Copy, Debug)]
pub struct TissueParams {
    pub seed: u64,
    /// Tile width and height in pixels.
    pub tile_size: usize,
    /// Number of tiles along each axis.
    pub grid_size: usize,
    pub plane_count: usize,
    pub round_count: usize,
    /// At most 10, so that a code has one decimal digit per round.
    pub channel_count: usize,
    pub gene_count: usize,
    /// Median spot amplitude above the camera offset; the noise has a standard deviation of about 20.
    pub brightness: f64,
    /// The standard deviation of a spot, in pixels.
    pub spot_sigma: f64,
    /// The factor by which cells are larger than by default.
    pub magnification: f64,
    /// The fraction of a tile that its neighbour covers.
    pub overlap: f64,
    pub misalignment: Misalignment,
}

impl Default for TissueParams {
    fn default() -> TissueParams {
        TissueParams {
            seed: 1,
            tile_size: 256,
            grid_size: 2,
            plane_count: 1,
            round_count: 6,
            channel_count: 4,
            gene_count: 32,
            brightness: 900.0,
            spot_sigma: 1.4,
            magnification: 1.0,
            overlap: 0.1,
            misalignment: Misalignment::default(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub y: f64,
    pub x: f64,
    pub cell_type: usize,
    radii: [f64; 2],
    /// Sine and cosine of the ellipse's rotation angle.
    rotation: (f64, f64),
}

#[derive(Clone, Copy, Debug)]
pub struct GroundTruthSpot {
    pub gene: usize,
    pub y: f64,
    pub x: f64,
    pub z: f64,
}

pub struct SyntheticTissue {
    pub params: TissueParams,
    pub gene_names: Vec<String>,
    pub codes: Vec<Vec<u8>>,
    /// The cell at index i has label i + 1.
    pub cells: Vec<Cell>,
    pub spots: Vec<GroundTruthSpot>,
}

/// Independent random number streams, one per simulated quantity.
#[derive(Clone, Copy)]
enum Stream {
    Codes,
    Cells,
    Spots,
    Brightness,
    Noise,
    Motion,
    Origins,
}

impl TissueParams {
    fn create_rng(&self, stream: Stream, key: usize) -> Random {
        Random::new(self.seed, (key as u64) << 3 | stream as u64)
    }

    fn compute_tile_stride(&self) -> usize {
        (self.tile_size as f64 * (1.0 - self.overlap)).round() as usize
    }

    /// Returns the width and height of the stitched tissue in pixels.
    pub fn compute_tissue_size(&self) -> usize {
        self.compute_tile_stride() * (self.grid_size - 1) + self.tile_size
    }

    pub fn compute_tile_origin(&self, tile: usize) -> [usize; 2] {
        [tile / self.grid_size * self.compute_tile_stride(), tile % self.grid_size * self.compute_tile_stride()]
    }

    /// Returns the true map from `[y, x, z]` in a tile to the position in one of its images.
    pub fn create_transform(&self, tile: usize, round: usize, channel: usize) -> impl Fn([f64; 3]) -> [f64; 3] + use<> {
        let random = self.create_rng(Stream::Motion, tile * self.round_count + round);
        let channel_fraction = channel as f64 / (self.channel_count - 1).max(1) as f64;
        self.misalignment.draw_transform(random, round, channel_fraction, self.tile_size as f64)
    }

    /// Returns the origin as the stage reports it.
    fn draw_reported_origin(&self, tile: usize) -> [i64; 2] {
        let length = if tile == 0 { 0.0 } else { self.misalignment.origin_error };
        let error = draw_vector(&mut self.create_rng(Stream::Origins, tile), length);
        [0, 1].map(|axis| self.compute_tile_origin(tile)[axis] as i64 + error[axis] as i64)
    }
}

impl SyntheticTissue {
    /// Generates codes, cells and spots. Panics if there are too few distinct codes for `gene_count`.
    pub fn new(params: TissueParams) -> SyntheticTissue {
        let cells = generate_cells(&params);
        let gene_names = (1..=params.gene_count).map(|gene| format!("gene{gene:02}")).collect();
        SyntheticTissue {
            gene_names,
            codes: generate_codes(&params),
            spots: generate_spots(&params, &cells),
            cells,
            params,
        }
    }

    /// Writes `experiment.toml` with its tiles and codebook, and the ground truth: `labels.npy`, `types.txt`,
    /// `truth.csv`.
    pub fn write_experiment(&self, output_directory: &Path) -> io::Result<()> {
        let TissueParams { tile_size, grid_size, plane_count, round_count, channel_count, .. } = self.params;
        fs::create_dir_all(output_directory)?;
        let (axes, shape) = match plane_count {
            1 => ("rcyx", vec![round_count, channel_count, tile_size, tile_size]),
            _ => ("rczyx", vec![round_count, channel_count, plane_count, tile_size, tile_size]),
        };
        let shape: Vec<u64> = shape.into_iter().map(|extent| extent as u64).collect();
        let mut experiment = format!("codebook = \"codebook.txt\"\naxes = \"{axes}\"\n");
        for tile in 0..grid_size * grid_size {
            let (file, origin) = (format!("tile_{tile}.npy"), self.params.draw_reported_origin(tile));
            fs::write(output_directory.join(&file), npy::encode_array(&shape, &self.render_tile(tile)))?;
            let _ = write!(experiment, "\n[[tiles]]\npath = \"{file}\"\norigin = {origin:?}\n");
        }
        let line = |(name, code): (&String, &Vec<u8>)| {
            format!("{name}\t{}\n", code.iter().map(u8::to_string).collect::<String>())
        };
        fs::write(
            output_directory.join("codebook.txt"),
            self.gene_names.iter().zip(&self.codes).map(line).collect::<String>(),
        )?;
        let line = |&GroundTruthSpot { gene, y, x, z }: &GroundTruthSpot| {
            format!("{},{y:.2},{x:.2},{z:.2}\n", self.gene_names[gene])
        };
        fs::write(
            output_directory.join("truth.csv"),
            format!("gene,y,x,z\n{}", self.spots.iter().map(line).collect::<String>()),
        )?;
        let types: String = self.cells.iter().map(|cell| format!("{}\n", TYPE_NAMES[cell.cell_type])).collect();
        fs::write(output_directory.join("types.txt"), format!("type\n{types}"))?;
        fs::write(
            output_directory.join("labels.npy"),
            npy::encode_array(&[self.params.compute_tissue_size() as u64; 2], &self.render_labels()),
        )?;
        fs::write(output_directory.join("experiment.toml"), experiment)
    }

    /// Returns the row-major label image of the whole tissue, with 0 for background.
    pub fn render_labels(&self) -> Vec<u32> {
        let extent = self.params.compute_tissue_size();
        let mut labels = vec![0; extent * extent];
        for (cell, label) in self.cells.iter().zip(1..) {
            for y in compute_pixel_range(cell.y, cell.radii[0], extent) {
                for x in compute_pixel_range(cell.x, cell.radii[0], extent) {
                    let (dy, dx, (sine, cosine)) = (y as f64 - cell.y, x as f64 - cell.x, cell.rotation);
                    let major = (dy * cosine + dx * sine) / cell.radii[0];
                    let minor = (dx * cosine - dy * sine) / cell.radii[1];
                    if major * major + minor * minor <= 1.0 {
                        labels[y * extent + x] = label;
                    }
                }
            }
        }
        labels
    }

    /// Returns the `u16` images of `tile` with shot noise, with shape `[round, channel, z, y, x]`.
    pub fn render_tile(&self, tile: usize) -> Vec<u16> {
        let TissueParams { tile_size, plane_count, round_count, channel_count, .. } = self.params;
        let mut image = vec![0; round_count * channel_count * plane_count * tile_size * tile_size];
        image.par_chunks_mut(tile_size * tile_size).enumerate().for_each(|(index, pixels)| {
            let intensity = self.render_noiseless_plane(
                tile,
                [index / plane_count / channel_count, index / plane_count % channel_count, index % plane_count],
            );
            let mut random =
                self.params.create_rng(Stream::Noise, (tile * round_count * channel_count * plane_count) + index);
            for (pixel, intensity) in pixels.iter_mut().zip(intensity) {
                // The sum of eight uniform bytes (Irwin-Hall) is approximately normal, with mean 1020 and deviation
                // 209.
                let noise = (random.bits().to_le_bytes().map(u32::from).iter().sum::<u32>() as f32 - 1020.0) / 209.0;
                *pixel = (intensity + 1.5 * intensity.sqrt() * noise) as u16;
            }
        });
        image
    }

    fn render_noiseless_plane(&self, tile: usize, [round, channel, plane]: [usize; 3]) -> Vec<f32> {
        let TissueParams { tile_size, round_count, brightness, spot_sigma, .. } = self.params;
        let (transform, radius) = (self.params.create_transform(tile, round, channel), SPOT_EXTENT * spot_sigma);
        let [top, left] = self.params.compute_tile_origin(tile).map(|coordinate| coordinate as f64);
        let gain = 0.7 + 0.2 * (channel * 3 % 4) as f64;
        let gaussian = |distance: f64, sigma: f64| libm::exp(-0.5 * (distance / sigma) * (distance / sigma));
        let mut intensity = vec![CAMERA_OFFSET; tile_size * tile_size];
        let mut column_profile = Vec::new();
        for (index, spot) in self.spots.iter().enumerate() {
            let bleed = match channel as isize - isize::from(self.codes[spot.gene][round]) {
                0 => 1.0,
                1 => 0.25,
                -1 => 0.08,
                _ => continue,
            };
            let [y, x, z] = transform([spot.y - top, spot.x - left, spot.z]);
            let (rows, columns) =
                (compute_pixel_range(y, radius, tile_size), compute_pixel_range(x, radius, tile_size));
            if rows.is_empty() || columns.is_empty() {
                continue;
            }
            let draw_normal =
                |key| self.params.create_rng(Stream::Brightness, index * (round_count + 1) + key).normal();
            let amplitude_factor = libm::exp(0.35 * draw_normal(round_count) + 0.15 * draw_normal(round));
            let amplitude = brightness * gain * bleed * amplitude_factor * gaussian(plane as f64 - z, 1.0);
            column_profile.clear();
            column_profile.extend(columns.clone().map(|column| gaussian(column as f64 - x, spot_sigma) as f32));
            for row in rows {
                let amplitude = (amplitude * gaussian(row as f64 - y, spot_sigma)) as f32;
                intensity[row * tile_size..][columns.clone()]
                    .iter_mut()
                    .zip(&column_profile)
                    .for_each(|(pixel, gaussian)| *pixel += amplitude * gaussian);
            }
        }
        intensity
    }
}

/// Returns the pixel indices within `radius` of `centre`, clipped to `limit`.
fn compute_pixel_range(centre: f64, radius: f64, limit: usize) -> std::ops::Range<usize> {
    (centre - radius).ceil() as usize..((centre + radius + 1.0) as usize).min(limit)
}

/// Draws codes at a Hamming distance of at least half the rounds, relaxed until there are `gene_count` of them.
fn generate_codes(params: &TissueParams) -> Vec<Vec<u8>> {
    let mut random = params.create_rng(Stream::Codes, 0);
    let mut codes: Vec<Vec<u8>> = Vec::new();
    for distance in (1..=params.round_count.div_ceil(2)).rev() {
        for _ in 0..50 * params.gene_count {
            let code: Vec<u8> =
                (0..params.round_count).map(|_| random.below(params.channel_count as u64) as u8).collect();
            let is_distant =
                |other: &Vec<u8>| code.iter().zip(other).filter(|(dye, other)| dye != other).count() >= distance;
            let mut backgrounds = (0..params.channel_count as u8).map(|dye| vec![dye; params.round_count]);
            if backgrounds.all(|background| is_distant(&background)) && codes.iter().all(is_distant) {
                codes.push(code);
            }
            if codes.len() == params.gene_count {
                return codes;
            }
        }
    }
    panic!("too few codes for {params:?}")
}

/// Positions elliptical cells on a jittered hexagonal grid, in curved layers that resemble cortex.
fn generate_cells(params: &TissueParams) -> Vec<Cell> {
    let extent = params.compute_tissue_size() as f64 / params.magnification;
    let row_spacing = CELL_SPACING * 0.87;
    let mut random = params.create_rng(Stream::Cells, 0);
    let magnify = |length: f64| length * params.magnification;
    let mut cells = Vec::new();
    for row in 0..(extent / row_spacing) as usize {
        for column in 0..(extent / CELL_SPACING - 0.5) as usize {
            let y = (row as f64 + 0.5) * row_spacing + 10.0 * (random.uniform() - 0.5);
            let x = (column as f64 + 0.5 + 0.5 * (row % 2) as f64) * CELL_SPACING + 10.0 * (random.uniform() - 0.5);
            let (dy, dx) = (y / extent, x / extent);
            let depth = 1.15 * dy + 0.13 * libm::sin(TAU * dx * 0.8 + 0.6) - 0.09 + 0.02 * random.normal();
            let cell_type = match random.uniform() < 0.22 {
                true => LAYER_COUNT + random.below((CELL_TYPE_COUNT - LAYER_COUNT) as u64) as usize,
                false => ((depth * LAYER_COUNT as f64) as usize).min(LAYER_COUNT - 1),
            };
            let major_radius = 16.0 + 3.0 * random.uniform();
            let radii = [major_radius, major_radius * (0.75 + 0.2 * random.uniform())];
            let ([y, x], radii) = ([y, x].map(magnify), radii.map(magnify));
            cells.push(Cell { y, x, cell_type, radii, rotation: libm::sincos(TAU * random.uniform()) });
        }
    }
    cells
}

/// Draws each cell's spots: 85% from its marker genes (gene g marks type g mod 8), and 15% from all genes.
fn generate_spots(params: &TissueParams, cells: &[Cell]) -> Vec<GroundTruthSpot> {
    let mut random = params.create_rng(Stream::Spots, 0);
    let max_coordinate = (params.compute_tissue_size() - 1) as f64;
    let mut spots = Vec::new();
    for cell in cells {
        let count = (SPOTS_PER_CELL * libm::exp(0.2 * random.normal())) as usize;
        let markers: Vec<usize> = (cell.cell_type..params.gene_count).step_by(CELL_TYPE_COUNT).collect();
        for index in 0..count + EXTRACELLULAR_SPOTS_PER_CELL {
            let is_extracellular = index >= count;
            let gene = match is_extracellular || markers.is_empty() || random.uniform() < 0.15 {
                true => random.below(params.gene_count as u64) as usize,
                false => markers[(random.uniform() * random.uniform().sqrt() * markers.len() as f64) as usize],
            };
            let relative_radius =
                if is_extracellular { 1.0 + random.uniform() } else { 0.95 * random.uniform().sqrt() };
            let (minor, major) = libm::sincos(TAU * random.uniform());
            let (major, minor, (sine, cosine)) =
                (major * relative_radius * cell.radii[0], minor * relative_radius * cell.radii[1], cell.rotation);
            let (y, x) = (cell.y + major * cosine - minor * sine, cell.x + major * sine + minor * cosine);
            let z = random.uniform() * (params.plane_count - 1) as f64;
            if (0.0..=max_coordinate).contains(&y) && (0.0..=max_coordinate).contains(&x) {
                spots.push(GroundTruthSpot { gene, y, x, z });
            }
        }
    }
    spots
}
