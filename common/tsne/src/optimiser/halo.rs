//! A bit set of row indices with constant-time rank queries.

pub(super) struct RowSet {
    words: Vec<u64>,
    ranks: Vec<u32>,
}

impl RowSet {
    /// `fill` receives a function that inserts a row index less than `row_count`.
    pub fn new(row_count: usize, fill: impl FnOnce(&mut dyn FnMut(u32))) -> RowSet {
        let mut words = vec![0u64; row_count / 64 + 1];
        fill(&mut |row| words[row as usize / 64] |= 1 << (row % 64));
        let mut member_count = 0;
        let rank = |word: &u64| {
            member_count += word.count_ones();
            member_count - word.count_ones()
        };
        RowSet { ranks: words.iter().map(rank).collect(), words }
    }

    #[inline]
    pub fn rank(&self, row: u32) -> u32 {
        let word = row as usize / 64;
        self.ranks[word] + (self.words[word] & ((1 << (row % 64)) - 1)).count_ones()
    }

    pub fn list_members(&self) -> Vec<u32> {
        let mut members = Vec::new();
        for (index, &(mut word)) in self.words.iter().enumerate() {
            while word != 0 {
                members.push(index as u32 * 64 + word.trailing_zeros());
                word &= word - 1;
            }
        }
        members
    }
}
