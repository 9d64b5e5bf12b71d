//! One shard's locally essential tree: every node down to the coarse cells, and the subtrees near the shard's rows.

use std::borrow::Cow;

use rayon::prelude::*;

use super::bins::{Bins, LeafCell};
use super::exchange::EssentialTreeData;
use super::grid::{Grid, OFFSET_BITS, decode_morton};
use super::moments::Multipole;

#[derive(Clone, Copy)]
pub(super) struct Node<const D: usize> {
    pub multipole: Multipole<D>,
    /// Its key and coordinates among the nodes of its level.
    pub key: u32,
    pub coordinates: [u32; D],
    /// The subtree that `children` and `cells` index.
    subtree: u32,
    children: [u32; 2],
    cells: [u32; 2],
}

impl<const D: usize> Node<D> {
    /// The number of leaf cells under a node at or below the coarse level.
    #[inline(always)]
    pub fn cell_count(&self) -> u32 {
        self.cells[1] - self.cells[0]
    }
}

pub(super) struct Tree<const D: usize> {
    /// One subtree for each coarse cell, then one for the levels above. Each lists its nodes by level, deepest first.
    subtrees: Vec<Vec<Node<D>>>,
}

impl<const D: usize> Tree<D> {
    pub fn build_tree(bins: &Bins<D>, essential_tree: &EssentialTreeData) -> Tree<D> {
        let (grid, coarse_moments) = (&bins.grid, &essential_tree.coarse_moments);
        let build_coarse_node = |(index, &key): (usize, &u32)| {
            let local_cells = bins
                .coarse_cells
                .binary_search_by_key(&key, |coarse_cell| coarse_cell.key)
                .map(|found| &bins.coarse_cells[found].cells[..]);
            let merge = |cells: Cow<[_]>, remote_cells: Vec<_>| Cow::Owned(merge_leaf_cells(&cells, &remote_cells));
            let cells =
                essential_tree.decode_leaf_cells(key).fold(Cow::Borrowed(local_cells.unwrap_or_default()), merge);
            let subtree = build_subtree(&cells, index as u32, grid);
            let coordinates = decode_morton(key);
            let corner = coordinates.map(|coordinates| coordinates << (grid.get_subtree_depth() + OFFSET_BITS));
            // The multipole comes from the coarse moments, so that it is identical in shards that lack the leaf cells.
            let multipole = coarse_moments.get_moments(index).compute_multipole(corner, grid.resolution);
            let (children, cells) = subtree.last().map_or(([0; 2], [0; 2]), |root| (root.children, root.cells));
            (Node { multipole, key, coordinates, subtree: index as u32, children, cells }, subtree)
        };
        let (mut top, mut subtrees): (Vec<_>, Vec<_>) =
            coarse_moments.coarse_cells.par_iter().enumerate().map(build_coarse_node).unzip();
        add_parents(&mut top, grid.coarse_levels, subtrees.len() as u32);
        subtrees.push(top);
        Tree { subtrees }
    }

    pub fn root(&self) -> &Node<D> {
        self.subtrees.last().and_then(|top| top.last()).expect("the embedding has at least one row")
    }

    #[inline(always)]
    pub fn children(&self, node: &Node<D>) -> &[Node<D>] {
        &self.subtrees[node.subtree as usize][node.children[0] as usize..node.children[1] as usize]
    }

    #[inline(always)]
    pub fn cells(&self, node: &Node<D>) -> &[Node<D>] {
        &self.subtrees[node.subtree as usize][node.cells[0] as usize..node.cells[1] as usize]
    }
}

fn merge_leaf_cells<const D: usize>(mut left: &[LeafCell<D>], right: &[LeafCell<D>]) -> Vec<LeafCell<D>> {
    let mut cells = Vec::with_capacity(left.len() + right.len());
    for &(mut cell) in right {
        while let [first, rest @ ..] = left
            && first.key <= cell.key
        {
            if first.key == cell.key {
                cell.moments.add(&first.moments, [0; D]);
            } else {
                cells.push(*first);
            }
            left = rest;
        }
        cells.push(cell);
    }
    cells.extend(left);
    cells
}

fn build_subtree<const D: usize>(cells: &[LeafCell<D>], subtree: u32, grid: &Grid) -> Vec<Node<D>> {
    let mut nodes = Vec::with_capacity(2 * cells.len());
    nodes.extend(cells.iter().zip(0..).map(|(cell, index)| {
        let coordinates = decode_morton(cell.key);
        let multipole =
            cell.moments.compute_multipole(coordinates.map(|coordinates| coordinates << OFFSET_BITS), grid.resolution);
        Node { multipole, key: cell.key, coordinates, subtree, children: [0; 2], cells: [index, index + 1] }
    }));
    add_parents(&mut nodes, grid.get_subtree_depth(), subtree);
    nodes
}

fn add_parents<const D: usize>(nodes: &mut Vec<Node<D>>, levels: u32, subtree: u32) {
    let mut start = 0;
    for _ in 0..levels {
        let level_end = nodes.len();
        while start < level_end {
            let first = nodes[start];
            let siblings = nodes[start..level_end].iter().take_while(|node| node.key >> D == first.key >> D).count();
            let end = start + siblings;
            nodes.push(Node {
                multipole: Multipole::merge(nodes[start..end].iter().map(|node| &node.multipole)),
                key: first.key >> D,
                coordinates: first.coordinates.map(|coordinates| coordinates / 2),
                subtree,
                children: [start as u32, end as u32],
                cells: [first.cells[0], nodes[end - 1].cells[1]],
            });
            start = end;
        }
    }
}
