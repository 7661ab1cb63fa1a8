//! The inner loop of the traversal engine. Its loads are unchecked, which saves a third of its time on deep trees.
//!
//! A list contains the active traversals. Each round advances all of them by a few steps, several at a time,
//! and removes the finished ones without branching.
#![expect(unsafe_code, reason = "`NodeTable::push_tree` and `NodeTable::traverse` check every index before the loop")]

use std::hint::black_box;
use std::ops::{BitOr, Range};

use num_traits::AsPrimitive;

/// The maximum number of traversals that are active at once.
pub(super) const MAX_TRAVERSALS: usize = 2048;
/// The number of traversals that are interleaved in the inner loop.
const INTERLEAVE_FACTOR: usize = 8;
/// The number of steps between checks for finished traversals, after the first round.
const STEPS_PER_ROUND: u32 = 4;

const CACHE_LINE_BYTES: usize = 64;

/// The index of the next node is that of this node plus `child_offset + (keys[column] | mask > threshold)`.
/// `child_offset` can be negative for a shared subtree.
///
/// A leaf has 0 for `column`, `child_offset` and `mask`. The key in column 0 exceeds no threshold, so the traversal
/// stays at the leaf, and `threshold` stores the result of the traversal.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Node<K, I, M> {
    pub threshold: K,
    pub column: I,
    pub child_offset: I,
    pub mask: M,
}

impl<K, I: NodeIndex, M: KeyMask> Node<K, I, M> {
    pub fn new_leaf(result: K) -> Self {
        Self { threshold: result, column: I::default(), child_offset: I::default(), mask: M::from_bits(0) }
    }
}

/// The type of a node's `column` and `child_offset`. With a narrower type, more nodes fit in cache.
pub(in crate::trees) trait NodeIndex:
    Copy + Default + TryFrom<isize> + AsPrimitive<isize> + Send + Sync
{
}
impl NodeIndex for i16 {}
impl NodeIndex for i32 {}

/// The type of a node's `mask`. A set test sets all bits of its key but one. A forest without sets stores no masks.
pub(in crate::trees) trait KeyMask: Copy + Send + Sync {
    fn from_bits(bits: u32) -> Self;
    fn to_bits(self) -> u32;
}

impl KeyMask for u32 {
    fn from_bits(bits: u32) -> Self {
        bits
    }

    #[inline(always)]
    fn to_bits(self) -> u32 {
        self
    }
}

impl KeyMask for () {
    fn from_bits(_: u32) -> Self {}

    #[inline(always)]
    fn to_bits(self) -> u32 {
        0
    }
}

/// The nodes of all trees, followed by a sentinel leaf, because any node can step to `child_offset + 1`.
pub(super) struct NodeTable<K, I, M> {
    nodes: Vec<Node<K, I, M>>,
    keys_per_row: usize,
}

/// The state of one traversal.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
struct Traversal {
    node: u32,
    row: u16,
    result_index: u16,
}

/// The scratch memory of [`NodeTable::traverse`].
pub(super) struct TraversalBuffers {
    active: [Traversal; MAX_TRAVERSALS],
    results: [u32; MAX_TRAVERSALS],
}

impl TraversalBuffers {
    pub fn new() -> Box<Self> {
        Box::new(Self { active: [Traversal::default(); MAX_TRAVERSALS], results: [0; MAX_TRAVERSALS] })
    }
}

impl<K, I: NodeIndex, M: KeyMask> NodeTable<K, I, M>
where
    K: Copy + Default + Ord + AsPrimitive<u32> + From<u32> + BitOr<Output = K>,
{
    /// A row has at least `min_keys_per_row` keys, and more if a node reads a later column.
    pub fn new(capacity: usize, min_keys_per_row: usize) -> Self {
        let mut nodes = Vec::with_capacity(capacity + 1);
        nodes.push(Node::new_leaf(K::default()));
        Self { nodes, keys_per_row: min_keys_per_row.max(1) }
    }

    /// Appends `tree` and returns the indices of its nodes.
    /// Returns `None` if a child offset points outside `tree`, or if the indices do not fit in 32 bits.
    pub fn push_tree(&mut self, tree: &[Node<K, I, M>]) -> Option<Range<u32>> {
        for (index, &Node { column, child_offset, .. }) in tree.iter().enumerate() {
            let child_index = index.checked_add_signed(child_offset.as_())?;
            if child_index >= tree.len() {
                return None;
            }
            self.keys_per_row = self.keys_per_row.max(usize::try_from(column.as_()).ok()? + 1);
        }

        // The tree replaces the sentinel, which is appended again.
        let start = self.nodes.len() - 1;
        let end = u32::try_from(start + tree.len()).ok()?;
        self.nodes.truncate(start);
        self.nodes.extend_from_slice(tree);
        self.nodes.push(Node::new_leaf(K::default()));
        Some(start as u32..end)
    }

    /// Loads the nodes in `node_range` into cache sequentially, which is faster than one cache miss per node.
    pub fn prefetch(&self, node_range: Range<u32>) {
        let nodes = &self.nodes[node_range.start as usize..node_range.end as usize];
        let one_node_per_line = nodes.iter().step_by(CACHE_LINE_BYTES / size_of::<Node<K, I, M>>());
        black_box(one_node_per_line.fold(0, |bits, &Node { threshold, .. }| bits | threshold.as_()));
    }

    /// Traverses the tree at each of `roots` for each row of `keys`. The results are ordered by root and then by row.
    /// The first round takes `initial_step_count` steps, which should be enough for most traversals.
    ///
    /// # Panics
    /// If there are more than [`MAX_TRAVERSALS`] traversals, a root is out of range, or a row of `keys` has the wrong
    /// length or does not start with 0.
    pub fn traverse<'b>(
        &self,
        keys: &[K],
        row_count: usize,
        roots: &[u32],
        initial_step_count: u32,
        buffers: &'b mut TraversalBuffers,
    ) -> &'b [u32] {
        assert!(keys.len() == row_count * self.keys_per_row);
        assert!(keys.iter().step_by(self.keys_per_row).all(|&key| key <= K::default()));
        assert!(roots.iter().fold(0, |max_root, &root| max_root.max(root)) < self.nodes.len() as u32);

        let traversal_count = roots.len() * row_count;
        let active = &mut buffers.active[..traversal_count];
        if row_count == 1 {
            for (tree, (traversal, &root)) in active.iter_mut().zip(roots).enumerate() {
                *traversal = Traversal { node: root, row: 0, result_index: tree as u16 };
            }
        } else {
            for (tree, (traversals, &root)) in active.chunks_exact_mut(row_count).zip(roots).enumerate() {
                for (row, traversal) in traversals.iter_mut().enumerate() {
                    *traversal =
                        Traversal { node: root, row: row as u16, result_index: (tree * row_count + row) as u16 };
                }
            }
        }

        let mut active_count = traversal_count;
        let mut step_count = initial_step_count;
        while active_count > 0 {
            // Copies of the last traversal pad the last interleaved group.
            let padded_count = active_count.next_multiple_of(INTERLEAVE_FACTOR);
            let last_traversal = buffers.active[active_count - 1];
            buffers.active[active_count..padded_count].fill(last_traversal);
            // SAFETY: every active traversal has a valid node index and a valid row of `keys`, whose first key is 0.
            active_count = unsafe {
                match row_count {
                    1 => self.run_round::<true>(keys, step_count, padded_count, buffers),
                    _ => self.run_round::<false>(keys, step_count, padded_count, buffers),
                }
            };
            step_count = STEPS_PER_ROUND;
        }
        &buffers.results[..traversal_count]
    }

    /// Advances the first `active_count` traversals by `step_count` steps, moves the unfinished ones to the front,
    /// and returns their number.
    ///
    /// # Safety
    /// Each of those traversals must have a valid node index, and a complete row of `keys` whose first key is 0.
    #[inline(never)]
    unsafe fn run_round<const SINGLE_ROW: bool>(
        &self,
        keys: &[K],
        step_count: u32,
        active_count: usize,
        buffers: &mut TraversalBuffers,
    ) -> usize {
        let nodes = self.nodes.as_slice();
        let TraversalBuffers { active, results } = buffers;
        let mut unfinished_count = 0;
        for group_index in 0..active_count.min(MAX_TRAVERSALS) / INTERLEAVE_FACTOR {
            let group = active.as_chunks::<INTERLEAVE_FACTOR>().0[group_index];
            let mut node_indices: [usize; INTERLEAVE_FACTOR] = std::array::from_fn(|lane| group[lane].node as usize);
            let rows: [*const K; INTERLEAVE_FACTOR] = std::array::from_fn(|lane| {
                let row_offset = if SINGLE_ROW { 0 } else { usize::from(group[lane].row) * self.keys_per_row };
                keys.as_ptr().wrapping_add(row_offset)
            });

            for _ in 0..step_count {
                for (node_index, row) in node_indices.iter_mut().zip(rows) {
                    // SAFETY: `push_tree` checked that every step leads to a node and that every column is in a row.
                    unsafe {
                        let Node { threshold, column, child_offset, mask } = *nodes.get_unchecked(*node_index);
                        let key = *row.offset(column.as_()) | K::from(mask.to_bits());
                        *node_index = node_index
                            .wrapping_add_signed(child_offset.as_())
                            .wrapping_add(usize::from(key > threshold));
                    }
                }
            }

            for (traversal, node_index) in group.into_iter().zip(node_indices) {
                // SAFETY: `push_tree` checked that every step leads to a node.
                let Node { threshold, column, .. } = unsafe { *nodes.get_unchecked(node_index) };
                results[usize::from(traversal.result_index) % MAX_TRAVERSALS] = threshold.as_();
                active[unfinished_count % MAX_TRAVERSALS] = Traversal { node: node_index as u32, ..traversal };
                unfinished_count += usize::from(column.as_() != 0);
            }
        }
        unfinished_count
    }
}
