//! Unoptimised `f64` implementation of the published method.

use ndarray::{Array1, Array2, Array3, ArrayView2, Axis};

use crate::OmpParams;

#[derive(Clone, Debug, Default)]
pub struct Fit {
    pub background: Array1<f64>,
    /// Genes and coefficients in order of selection.
    pub genes: Vec<(usize, f64)>,
    pub residual: Array2<f64>,
    /// Smallest margin of any selection or stopping decision; `f32` rounding may flip a small one.
    pub margin: f64,
}

pub fn compute_norm<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    values.into_iter().map(|value| value * value).sum::<f64>().sqrt()
}

pub fn compute_percentile(values: impl IntoIterator<Item = f64>, percent: f64) -> f64 {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let position = (percent * sorted.len() as f64 / 100.0 + 0.5).clamp(1.0, sorted.len() as f64) - 1.0;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

pub fn fit_pixel(colour: ArrayView2<f64>, codes: &Array3<f64>, efficiency: &Array2<f64>, params: &OmpParams) -> Fit {
    let mut magnitudes: Vec<f64> = colour.iter().map(|value| value.abs()).collect();
    magnitudes.sort_by(|a, b| b.total_cmp(a));
    let threshold = (params.threshold_factor * magnitudes[1]).clamp(params.threshold_min, params.threshold_max);
    let weights = colour.mapv(|value| (value.abs() + params.weight_shift).powf(-2.0 * params.weight_power));
    let background = (&weights * &colour).sum_axis(Axis(0)) / weights.sum_axis(Axis(0));
    let signal = &colour - &background;

    let mut fit = Fit { background, genes: Vec::new(), residual: signal.clone(), margin: f64::INFINITY };
    while fit.genes.len() < params.max_genes.min(efficiency.nrows()) {
        let mut genes: Vec<usize> = fit.genes.iter().map(|&(gene, _)| gene).collect();
        let others = (0..efficiency.nrows()).filter(|gene| !genes.contains(gene));
        let round_scales = fit
            .residual
            .map_axis(Axis(1), |round| (compute_norm(round) + params.weight_shift).powf(params.weight_power));
        let weighted_residual = &fit.residual / &round_scales.insert_axis(Axis(1));
        let mut scores: Vec<_> =
            others.map(|gene| (score_atom(&weighted_residual, codes, efficiency, gene, params).abs(), gene)).collect();
        scores.sort_by(|a, b| b.0.total_cmp(&a.0));
        genes.push(scores[0].1);

        let selected_codes = codes.select(Axis(0), &genes);
        let coefficients = solve_least_squares(&selected_codes, &signal);
        let residual = selected_codes
            .outer_iter()
            .zip(&coefficients)
            .fold(signal.clone(), |residual, (code, &coefficient)| residual - &code * coefficient);
        let norm_decrease = compute_norm(&fit.residual) - compute_norm(&residual);
        let score_margin = scores.get(1).map_or(f64::INFINITY, |second| scores[0].0 - second.0);
        fit.margin = fit.margin.min(score_margin).min((norm_decrease - threshold).abs());
        if norm_decrease.is_nan() || norm_decrease <= threshold {
            break;
        }
        (fit.genes, fit.residual) = (genes.into_iter().zip(coefficients).collect(), residual);
    }
    fit
}

fn score_atom(
    weighted_residual: &Array2<f64>,
    codes: &Array3<f64>,
    efficiency: &Array2<f64>,
    gene: usize,
    params: &OmpParams,
) -> f64 {
    let (mut sum, mut weights) = (0.0, 0.0);
    for (round, code) in codes.index_axis(Axis(0), gene).outer_iter().enumerate() {
        let weight =
            1.0 / (1.0 + (-params.efficiency_scale * (efficiency[(gene, round)] - params.efficiency_shift)).exp());
        weights += weight;
        if compute_norm(code) > 0.0 {
            sum += weight * weighted_residual.row(round).dot(&code) / compute_norm(code);
        }
    }
    sum * weighted_residual.nrows() as f64 / weights
}

/// Solves the normal equations by Gauss-Jordan elimination.
pub fn solve_least_squares(codes: &Array3<f64>, signal: &Array2<f64>) -> Vec<f64> {
    let columns: Vec<_> = codes.outer_iter().chain([signal.view()]).collect();
    let size = columns.len() - 1;
    let mut system = Array2::from_shape_fn((size, size + 1), |(row, column)| (&columns[row] * &columns[column]).sum());
    for pivot in 0..size {
        let scaled = &system.row(pivot) / system[(pivot, pivot)];
        for mut row in system.outer_iter_mut() {
            let factor = row[pivot];
            row.scaled_add(-factor, &scaled);
        }
        system.row_mut(pivot).assign(&scaled);
    }
    system.column(size).to_vec()
}

#[derive(Debug)]
pub struct Spot {
    /// Row, column and gene index.
    pub key: (usize, usize, usize),
    pub inner_count: u8,
    pub outer_count: u8,
    pub intensity: f64,
    pub score: f64,
    pub quality: f64,
    pub centroid_offset: [f64; 2],
}

/// An image of colours and the model that decodes it.
pub struct Image {
    pub colours: Array2<Array2<f64>>,
    pub dyes: Array2<u8>,
    pub bleed: Array2<f64>,
    pub codes: Array3<f64>,
    pub efficiency: Array2<f64>,
}

impl Image {
    /// Fits each pixel at a distance below 4 from a bright one; the others get an empty fit.
    pub fn fit_pixels(&self, min_brightness: f64) -> Array2<Fit> {
        let brightness = |colour: &Array2<f64>| {
            compute_percentile(
                colour.iter().copied(),
                100.0 * (1.0 - colour.nrows() as f64 / 2.0 / colour.len() as f64),
            )
        };
        let bright = self.colours.indexed_iter().filter(|(_, colour)| brightness(colour) > min_brightness);
        let bright: Vec<_> = bright.map(|(index, _)| index).collect();
        Array2::from_shape_fn(self.colours.dim(), |index| {
            if bright.iter().any(|&other| compute_squared_distance(index, other) < 16) {
                fit_pixel(self.colours[index].view(), &self.codes, &self.efficiency, &OmpParams::default())
            } else {
                Fit::default()
            }
        })
    }

    pub fn find_spots(&self, fits: &Array2<Fit>) -> Vec<Spot> {
        let mut spots = Vec::new();
        for gene in 0..self.dyes.nrows() {
            let image = fits.map(|fit| fit.genes.iter().find(|entry| entry.0 == gene).map_or(0.0, |entry| entry.1));
            spots.extend(image.indexed_iter().filter_map(|(index, _)| self.detect_peak(&image, index, gene)));
        }
        let scores: Vec<_> =
            spots.iter().map(|spot| self.measure_spot(spot, &fits[(spot.key.0, spot.key.1)], &spots)).collect();
        spots.iter_mut().zip(scores).for_each(|(spot, metrics)| (spot.score, spot.quality) = metrics);
        spots.sort_by_key(|spot| spot.key);
        spots
    }

    fn detect_peak(&self, image: &Array2<f64>, (y, x): (usize, usize), gene: usize) -> Option<Spot> {
        let peak = Some(image[(y, x)]).filter(|&peak| peak > 0.0)?;
        let mirror = |index: isize, size: usize| index.max(-1 - index).min(2 * size as isize - 1 - index) as usize;
        let (mut inner_count, mut outer_count, mut mass, mut moment) = (0, 0, 0.0, [0.0; 2]);
        for (dy, dx) in ndarray::indices((7, 7)).into_iter().map(|(y, x)| (y as isize - 3, x as isize - 3)) {
            if dy.abs() + dx.abs() > 4 {
                continue;
            }
            let (row, column) = (y as isize + dy, x as isize + dx);
            let mirrored = image[(mirror(row, image.nrows()), mirror(column, image.ncols()))];
            if dy.abs() <= 1 && dx.abs() <= 1 {
                inner_count += u8::from(mirrored > 0.0);
            } else {
                outer_count += u8::from(mirrored != 0.0);
            }
            let inside = image.get((row as usize, column as usize)).map_or(0.0, |value| value.max(0.0));
            if inside > peak + 1e-6 {
                return None;
            }
            mass += inside;
            moment = [moment[0] + inside * dy as f64, moment[1] + inside * dx as f64];
        }
        let intensity = compute_percentile(self.iter_dye_indices(gene).map(|index| self.colours[(y, x)][index]), 50.0);
        let centroid_offset = moment.map(|moment| moment / mass);
        (inner_count + outer_count > 5).then_some(Spot {
            key: (y, x, gene),
            inner_count,
            outer_count,
            intensity,
            score: 0.0,
            quality: 0.0,
            centroid_offset,
        })
    }

    fn iter_dye_indices(&self, gene: usize) -> impl Iterator<Item = (usize, usize)> {
        self.dyes.row(gene).into_iter().map(|&dye| usize::from(dye)).enumerate()
    }

    /// Returns the score and quality of `spot`.
    fn measure_spot(&self, spot: &Spot, fit: &Fit, spots: &[Spot]) -> (f64, f64) {
        let (y, x, gene) = spot.key;
        let coefficient = |gene| fit.genes.iter().find(|entry| entry.0 == gene).map_or(0.0, |entry| entry.1);
        let is_competitor = |other: &&Spot| {
            let exceeds_thresholds = 2 * other.inner_count + other.outer_count > 10 && other.intensity > 0.005;
            let is_near = compute_squared_distance((y, x), (other.key.0, other.key.1)) <= 9;
            other.key.2 != gene && coefficient(other.key.2) > 0.0 && exceeds_thresholds && is_near
        };
        let competing_genes: Vec<usize> = spots.iter().filter(is_competitor).map(|other| other.key.2).collect();
        let is_expressed = |gene, round| self.efficiency[(gene, round)] >= 0.1;
        let is_scored = |&(round, dye): &(usize, usize)| {
            is_expressed(gene, round)
                && !competing_genes.iter().any(|&competitor| {
                    is_expressed(competitor, round) && usize::from(self.dyes[(competitor, round)]) == dye
                })
        };
        let scored_indices: Vec<_> = self.iter_dye_indices(gene).filter(is_scored).collect();

        let code = self.codes.index_axis(Axis(0), gene);
        let error_without = (&fit.residual + &code * coefficient(gene)).abs();
        let reference_error = compute_percentile(error_without.iter().copied(), 80.0);
        let term = |&index: &(usize, usize)| {
            let improvement = ((error_without[index] - fit.residual[index].abs()) / error_without[index]).exp2() - 1.0;
            let round_scale = self.dyes.ncols() as f64 / scored_indices.len() as f64;
            (improvement * (error_without[index] / reference_error).clamp(1.0, 3.0) * round_scale).clamp(-3.0, 3.0)
        };
        let signal = &self.colours[(y, x)] - &fit.background;
        let cosine = (&signal * &code).sum() / compute_norm(&signal);
        let is_dominant = fit.genes.iter().all(|entry| entry.1.abs() <= coefficient(gene));
        let factor = self.compute_quality_factor(gene, is_dominant, &self.colours[(y, x)], &signal);
        let quality = f64::from(2 * spot.inner_count + spot.outer_count) * cosine.max(0.0) * factor;
        (scored_indices.iter().map(term).sum(), quality)
    }

    /// Returns the product of the agreement and contrast factors.
    fn compute_quality_factor(
        &self,
        gene: usize,
        is_dominant: bool,
        colour: &Array2<f64>,
        signal: &Array2<f64>,
    ) -> f64 {
        let directions = &self.bleed / &self.bleed.map_axis(Axis(1), |dye| dye.dot(&dye).sqrt()).insert_axis(Axis(1));
        let (projections, cosines) = (signal.dot(&directions.t()), directions.dot(&directions.t()));
        let indices: Vec<_> =
            self.iter_dye_indices(gene).filter(|&(round, _)| self.efficiency[(gene, round)] >= 0.1).collect();
        let mean = indices.iter().map(|&index| projections[index]).sum::<f64>() / indices.len() as f64;
        if mean <= 0.0 {
            return 0.0;
        }
        let is_substituted = |&(round, dye): &(usize, usize)| {
            (0..directions.nrows()).filter(|&other| other != dye).any(|other| {
                let (own, rival, cosine) =
                    (projections[(round, dye)] / mean, projections[(round, other)] / mean, cosines[(dye, other)]);
                (own - rival) / (1.0 - cosine) < -0.6 && (own - cosine * rival) / (1.0 - cosine * cosine) < 0.15
            })
        };
        if is_dominant && indices.len() < 6 && indices.iter().any(is_substituted) {
            return 0.0;
        }
        let compute_margin = |&(round, dye): &(usize, usize)| {
            let others = (0..directions.nrows()).filter(|&other| other != dye);
            others
                .map(|other| {
                    (projections[(round, dye)] - projections[(round, other)]) / (1.0 - cosines[(dye, other)]) / mean
                })
                .fold(f64::MAX, f64::min)
        };
        let mut margins: Vec<f64> = indices.iter().map(compute_margin).collect();
        margins.sort_by(f64::total_cmp);
        let margin = if margins.len() < 6 {
            margins[0]
        } else {
            (f64::midpoint(margins[0], margins[1]) + 0.25).min(margins[0] + 0.6)
        };
        let amplitude = compute_percentile(indices.iter().map(|&index| projections[index]), 50.0);
        let contrast = amplitude / colour.abs().fold(0.0, |max, &value| value.max(max));
        (0.7 + margin).clamp(0.3, 1.0) * ((contrast - 0.03) / 0.17).clamp(0.0, 1.0)
    }
}

fn compute_squared_distance(a: (usize, usize), b: (usize, usize)) -> usize {
    a.0.abs_diff(b.0).pow(2) + a.1.abs_diff(b.1).pow(2)
}
