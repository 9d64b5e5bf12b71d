//! Divides a sample among a table's inputs. `sample_count` must not exceed the sum of `row_counts`.

/// As nearly equal as the inputs' row counts allow.
pub fn allocate_equally(row_counts: &[u64], sample_count: u64) -> Vec<u64> {
    let mut smallest_first: Vec<_> = (0..row_counts.len()).collect();
    smallest_first.sort_by_key(|&input| row_counts[input]);
    let (mut counts, mut remaining) = (vec![0; row_counts.len()], sample_count);
    for (rank, input) in smallest_first.into_iter().enumerate() {
        counts[input] = row_counts[input].min(remaining / (row_counts.len() - rank) as u64);
        remaining -= counts[input];
    }
    counts
}

pub fn allocate_proportionally(row_counts: &[u64], sample_count: u64) -> Vec<u64> {
    let total: u64 = row_counts.iter().sum();
    let count_samples_before = |row: u64| (u128::from(row) * u128::from(sample_count) / u128::from(total)) as u64;
    let mut end = 0;
    let counts = row_counts.iter().map(|row_count| {
        end += row_count;
        count_samples_before(end) - count_samples_before(end - row_count)
    });
    counts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_sum_to_the_sample_count_and_fit_each_input() {
        assert_eq!(allocate_equally(&[1000, 10, 500], 301), [146, 10, 145]);
        assert_eq!(allocate_equally(&[3, 0, 5], 8), [3, 0, 5]);
        assert_eq!(allocate_proportionally(&[1000, 10, 500], 151), [100, 1, 50]);
    }
}
