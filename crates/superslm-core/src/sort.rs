use std::collections::BinaryHeap;

/// Sorts a list that is short, or seldom sorted, without allocating. A slice's own sort is faster, but adds about 7 KB
/// to a game for each type that it is used on.
pub fn small_sort<T: Ord>(items: &mut Vec<T>) {
    *items = BinaryHeap::from(std::mem::take(items)).into_sorted_vec();
}
