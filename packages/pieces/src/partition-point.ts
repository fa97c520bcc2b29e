/** Binary search for the index of the first item that satisfies `predicate`, which is false for a prefix of `sorted`. */
export function findPartitionPoint<Item>(
  sorted: readonly Item[],
  predicate: (item: Item) => boolean,
): number {
  let [low, high] = [0, sorted.length]
  while (low < high) {
    const middle = (low + high) >> 1
    if (predicate(sorted[middle] as Item)) high = middle
    else low = middle + 1
  }
  return low
}
