//! Smooths an image of point counts into a density.

/// Applies two box filters of `radius` along each axis of a square image. Every pass transposes the image.
pub fn apply_box_blur(image: &[f32], side: usize, radius: usize) -> Vec<f32> {
    let mut image = image.to_vec();
    for _ in 0..4 {
        let mut next = vec![0.0; side * side];
        for (row, line) in image.chunks_exact(side).enumerate() {
            let mut sum: f64 = line.iter().take(radius).copied().map(f64::from).sum();
            for column in 0..side {
                sum += f64::from(*line.get(column + radius).unwrap_or(&0.0));
                next[column * side + row] = sum as f32;
                sum -= column.checked_sub(radius).map_or(0.0, |leaving| f64::from(line[leaving]));
            }
        }
        image = next;
    }
    image
}
