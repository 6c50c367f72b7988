/** Doubles from `first` up to `longest`. Half of it is random, so that replicas that failed together part ways. */
export function backoff(failures: number, first: number, longest: number): number {
  const ceiling = Math.min(first * 2 ** Math.max(failures - 1, 0), longest)
  return (ceiling / 2) * (1 + Math.random())
}
